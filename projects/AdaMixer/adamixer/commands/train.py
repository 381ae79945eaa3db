"""`adamixer train`: training and evaluation, in one process or several."""

import argparse
import functools
from pathlib import Path

import torch
from detectron2.utils import comm
from omegaconf import DictConfig
from torch.multiprocessing import ProcessExitedException

from ..assembly import config_and_weights
from ..config import get_config
from ..config.overrides import overridden
from ..devices import choose_device
from ..engine import jobs
from ..engine.folder import RunFolder
from ..engine.launch import Layout, join_torchrun, launch, stop_gloo_at_exit, under_torchrun
from ..errors import UserError
from . import exiting_cleanly, take_over_process

DEFAULT_CONFIG = "adamixer/quick"


def run(args: argparse.Namespace) -> int:
    if not (args.config_file or args.eval_only):
        if not overridden(args.overrides) & {"data.root", "data.train"}:
            raise UserError("Name your data, as in data.root=PATH, or give a --config-file.")
        args.config_file = DEFAULT_CONFIG
    layout = Layout(args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)
    if layout.processes == layout.machines == 1:
        _work(args)
        return 0
    device = choose_device(_train_settings(args).device)  # a mistake is refused once, here
    layout.check(device)
    try:
        launch(functools.partial(_launched, args), layout, device)
    except ProcessExitedException as error:  # that process has said why
        return error.exit_code if error.exit_code > 0 else 128 - error.exit_code
    return 0


def _launched(args: argparse.Namespace) -> None:
    take_over_process()
    with exiting_cleanly():
        _work(args)


def _train_settings(args: argparse.Namespace) -> DictConfig:
    # In an evaluation, the other overrides wait for the checkpoint's config.
    overrides = [o for o in args.overrides if not args.eval_only or o.startswith("train.")]
    return get_config(args.config_file or DEFAULT_CONFIG, overrides).train


def _weights_to_score(args: argparse.Namespace) -> str | None:
    """train.init_checkpoint; without one, or with --resume, the run's latest weights."""
    train = _train_settings(args)
    folder = RunFolder(train.output_dir)
    if args.resume or not train.init_checkpoint:
        latest = folder.latest_weights()
        return str(latest or folder.final) if latest or args.resume else None
    if train.init_checkpoint == folder.recorded("train", "init_checkpoint"):
        raise UserError(
            f"The run in {folder.path} started from {train.init_checkpoint}. Add --resume to score "
            "the run's own weights, or give another train.output_dir to score the starting ones."
        )
    return train.init_checkpoint


def _training_config(args: argparse.Namespace) -> DictConfig:
    cfg = get_config(args.config_file, args.overrides)
    folder = RunFolder(cfg.train.output_dir)
    # r18_quick had another recipe in release 0.1.0, and a run that began with that keeps it.
    began_with_adamw = args.resume and "AdamW" in str(folder.recorded("optimizer", "_target_"))
    if began_with_adamw and Path(args.config_file).stem == "r18_quick":
        return get_config(folder.config, [f"train.output_dir={folder.path}", *args.overrides])
    return cfg


def _work(args: argparse.Namespace) -> None:
    if args.eval_only:
        weights = _weights_to_score(args)
        cfg, checkpoint = config_and_weights(args.config_file, weights, args.overrides)
    else:
        cfg = _training_config(args)
    if under_torchrun():
        join_torchrun(choose_device(cfg.train.device))
    if comm.get_world_size() > 1:
        stop_gloo_at_exit()
    if args.eval_only:
        jobs.evaluate(cfg, checkpoint)
    else:
        jobs.train(cfg, args.resume)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
