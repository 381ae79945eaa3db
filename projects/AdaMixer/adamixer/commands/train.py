"""Train or evaluate a detector.

examples:
  --config-file adamixer/r18_quick data.root=my_data train.max_minutes=10
  --config-file adamixer/r50_1x --num-gpus 8
  --eval-only train.init_checkpoint=output/model_best.pth data.root=my_data

Every setting is in configs/common/. torchrun works too, in place of --num-gpus.
"""

import argparse

import torch
from detectron2.engine import launch
from detectron2.utils import comm
from torch.multiprocessing import ProcessExitedException

from ..assembly import config_and_weights
from ..config import get_config
from ..devices import choose_device
from ..engine import jobs
from ..engine.distributed import join_torchrun, stop_gloo_at_exit, under_torchrun
from ..engine.folder import RunFolder
from ..errors import UserError
from . import exiting_cleanly


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config-file", metavar="CONFIG", help="a path, or a name such as adamixer/r50_1x")
    add("--eval-only", action="store_true", help="score train.init_checkpoint without training")
    add("--resume", action="store_true", help="go on with the run in train.output_dir")
    add("--num-gpus", type=int, default=1, help="processes on each machine")
    add("--num-machines", type=int, default=1, help="machines in all")
    add("--machine-rank", type=int, default=0, help="this machine's number, from 0")
    add("--dist-url", default="auto", help="tcp://HOST:PORT of machine 0, for several machines")
    add("overrides", nargs="*", metavar="key=value", help="settings, such as train.epochs=5")


def run(args: argparse.Namespace) -> int:
    if not (args.config_file or args.eval_only):
        raise UserError("Training needs --config-file, such as adamixer/r50_1x.")
    processes = args.num_gpus * args.num_machines
    if processes == 1:
        _work(args)
        return 0
    _check_launch(args)
    try:
        layout = args.num_gpus, args.num_machines, args.machine_rank, args.dist_url
        launch(_launched, *layout, args=(args,))
    except ProcessExitedException as error:  # that process has said why
        return error.exit_code if error.exit_code > 0 else 128 - error.exit_code
    return 0


def _check_launch(args: argparse.Namespace) -> None:
    gpus = torch.cuda.device_count()
    if under_torchrun():
        raise UserError("torchrun starts the processes: leave out --num-gpus and --num-machines.")
    if args.num_gpus < 1 or not 0 <= args.machine_rank < args.num_machines:
        raise UserError(
            "--num-gpus counts from 1, and --machine-rank from 0 to one below the total."
        )
    if args.num_machines > 1 and args.dist_url == "auto":
        raise UserError("Several machines need --dist-url tcp://HOST:PORT, naming machine 0.")
    if 0 < gpus < args.num_gpus:
        raise UserError(f"--num-gpus is {args.num_gpus}, but this machine has {gpus}.")
    # Both of Detectron2's builds call themselves 0.6, and only the newer one launches on a CPU.
    if not gpus and not hasattr(comm, "create_local_process_group"):
        raise UserError(
            "This Detectron2 launches processes only on GPUs, and there is none. Use "
            f"`torchrun --nproc-per-node {args.num_gpus} train_net.py ...` without --num-gpus."
        )
    if args.config_file:
        get_config(args.config_file, args.overrides)  # refuse a mistake once, not in every process


def _launched(args: argparse.Namespace) -> None:
    with exiting_cleanly():
        _work(args)


def _weights_to_score(args: argparse.Namespace) -> str | None:
    """The run's latest with --resume; otherwise train.init_checkpoint, or the final ones."""
    # Without a config, the overrides of the model wait for the one in the checkpoint.
    overrides = [o for o in args.overrides if args.config_file or o.startswith("train.")]
    train = get_config(args.config_file or {"model": {}}, overrides).train
    folder = RunFolder(train.output_dir)
    if args.resume:
        latest = folder.checkpoints()[-1:] or [folder.final]
        return str(latest[0])
    if train.init_checkpoint and train.init_checkpoint == folder.started_from():
        raise UserError(
            f"The run in {folder.path} started from {train.init_checkpoint}. Add --resume to score "
            "the run's own weights, or give another train.output_dir to score the starting ones."
        )
    return train.init_checkpoint or (str(folder.final) if folder.final.exists() else None)


def _work(args: argparse.Namespace) -> None:
    if args.eval_only:
        weights = _weights_to_score(args)
        cfg, checkpoint = config_and_weights(args.config_file, weights, args.overrides)
    else:
        cfg = get_config(args.config_file, args.overrides)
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
