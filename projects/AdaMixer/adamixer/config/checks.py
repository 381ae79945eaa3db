"""Settings that cannot work are refused before anything is built."""

import math
from collections.abc import Callable
from typing import Any

from omegaconf import DictConfig, OmegaConf

from ..errors import UserError
from .overrides import LENGTHS, unknown_key

Rule = tuple[Callable[[Any], bool], str]


def _number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _whole(least: int) -> Rule:
    return (lambda v: isinstance(v, int) and v >= least), f"a whole number, {least} or more"


def _optional(rule: Rule) -> Rule:
    return (lambda v: v is None or rule[0](v)), f"{rule[1]}, or None"


_POSITIVE: Rule = (lambda v: _number(v) and v > 0), "a number above 0"
_PRECISION: Rule = (lambda v: v in ("auto", "fp32", "bf16", "fp16")), "auto, fp32, bf16 or fp16"
_RULES: dict[str, Rule] = {
    "train.epochs": _optional(_POSITIVE),
    "train.max_iter": _optional(_whole(1)),
    "train.max_minutes": _optional(_POSITIVE),
    "train.output_dir": (bool, "a folder"),
    "train.seed": _whole(-1),
    "train.batch_size": _whole(1),
    "train.images_per_pass": _whole(1),
    "train.base_lr": _POSITIVE,
    "train.base_batch_size": _whole(1),
    "train.warmup_steps": _whole(0),
    "train.clip_norm": _optional(_POSITIVE),
    "train.ema_decay": _optional((lambda v: _number(v) and 0 < v < 1, "between 0 and 1")),
    "train.precision": _PRECISION,
    "train.evaluations": _whole(0),
    "train.eval_period": _optional(_whole(1)),
    "train.patience": _optional(_whole(1)),
    "train.checkpoint_minutes": _POSITIVE,
    "train.checkpoint_period": _optional(_whole(1)),
    "train.keep_checkpoints": _whole(1),
    "train.log_period": _whole(1),
    "train.max_skipped": _whole(1),
    "optimizer.lr": _optional(_POSITIVE),
    "data.fraction": (lambda v: _number(v) and 0 < v <= 1, "above 0 and at most 1"),
    "data.views": _optional(_whole(0)),
    "data.repeats": _optional(_whole(1)),
    "data.cache_gb": _POSITIVE,
    "data.workers": _optional(_whole(0)),
    "test.min_size": _optional(_whole(32)),
    "test.max_size": _optional(_whole(32)),
    "test.precision": _PRECISION,
    "test.score_threshold": (lambda v: _number(v) and 0 <= v <= 1, "from 0 to 1"),
}


def check_config(cfg: DictConfig, defaults: DictConfig) -> None:
    # Nothing would ever read a mistyped key that a config file adds to these sections.
    sections = ("train", "test", "data")
    known = [f"{section}.{name}" for section in defaults for name in defaults[section]]
    present = [f"{section}.{name}" for section in sections for name in cfg[section]]
    for key in present:
        if key not in known:
            raise unknown_key(key, known)
    for key in known:
        if key.startswith(sections) and key not in present:
            OmegaConf.update(cfg, key, OmegaConf.select(defaults, key))

    for key, (holds, wanted) in _RULES.items():
        value = OmegaConf.select(cfg, key)
        if not holds(value):
            raise UserError(f"{key} must be {wanted}, not {value!r}.")
    if all(OmegaConf.select(cfg, key) is None for key in LENGTHS):
        raise UserError(f"Give the run's length as one of {', '.join(LENGTHS)}.")
    if cfg.train.patience and not (cfg.train.evaluations or cfg.train.eval_period):
        raise UserError("train.patience needs evaluations, but train.evaluations is 0.")
    check_sizes(cfg)


def check_sizes(cfg: DictConfig) -> None:
    if (cfg.test.min_size or 0) > (cfg.test.max_size or math.inf):
        raise UserError(
            f"test.min_size, {cfg.test.min_size}, is above test.max_size, {cfg.test.max_size}."
        )
