"""Every setting's type and range, and when it may change."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Flag, auto
from fnmatch import fnmatchcase
from typing import Any


class May(Flag):
    NOTHING = 0
    RESUME = auto()  # change on resuming, which applies and logs it
    MOVE = auto()  # change on resuming without a word: it names a place, or is not read again
    LOAD = auto()  # differ from a checkpoint's: no output depends on it, or loading checks it
    DERIVE = auto()  # be None, for the training data to decide and the checkpoint to remember


@dataclass(frozen=True)
class Kind:
    holds: Callable[[Any], bool]
    text: str

    def __or__(self, other: "Kind") -> "Kind":
        return Kind(lambda v: self.holds(v) or other.holds(v), f"{self.text}, or {other.text}")


def whole(least: int, most: int = 10**9) -> Kind:
    text = f"a whole number from {least:,} to {most:,}"
    return Kind(lambda v: type(v) is int and least <= v <= most, text)


def number(least: float, most: float) -> Kind:
    text = f"a number from {least:,g} to {most:,g}"
    return Kind(lambda v: type(v) in (int, float) and least <= v <= most, text)


def one_of(*names: str) -> Kind:
    return Kind(lambda v: v in names, f"{', '.join(names[:-1])} or {names[-1]}")


def list_of(item: Kind, length: int | None = None) -> Kind:
    def holds(value: Any) -> bool:
        fits = isinstance(value, list) and length in (None, len(value))
        return fits and all(map(item.holds, value))

    return Kind(holds, f"a list{f' of {length}' if length else ''}, each {item.text}")


def mapping_of(item: Kind) -> Kind:
    text = f"a mapping from names, each to {item.text}"
    return Kind(lambda v: isinstance(v, dict) and all(map(item.holds, v.values())), text)


def _is_pattern(value: Any) -> bool:
    try:
        return bool(re.compile(value))
    except (re.error, TypeError):
        return False


ANY = Kind(lambda _: True, "anything")
NONE = Kind(lambda v: v is None, "None")
TEXT = Kind(lambda v: isinstance(v, str), "text")
FLAG = Kind(lambda v: isinstance(v, bool), "True or False")
CALL = Kind(lambda v: isinstance(v, Mapping) and "_target_" in v, "a LazyCall")
SHARE, FACTOR, RATE = number(0, 1), number(0, 1000), number(1e-12, 10)
SIDE, WIDTH = whole(32, 8192), whole(1, 16_384)
PRECISION = one_of("auto", "fp32", "bf16", "fp16")
RESUME, MOVE, LOAD, DERIVE, FIXED = May.RESUME, May.MOVE, May.LOAD, May.DERIVE, May.NOTHING

# Keys may have wildcards. A key takes the first row that matches it for its kind. What it may do
# also comes from the rows of the sections that it is in.
SETTINGS: dict[str, tuple[Kind, May]] = {
    "data.root": (TEXT | list_of(TEXT), MOVE),  # the data is compared itself
    "data.train": (TEXT | list_of(TEXT), MOVE),
    "data.val": (TEXT | list_of(TEXT), MOVE),
    "data.classes": (TEXT | list_of(TEXT | whole(0)), MOVE),
    "data.exif": (one_of("", "upright", "stored"), FIXED),
    "data.fraction": (number(1e-6, 1), FIXED),
    "data.augmentations": (list_of(ANY), FIXED),
    "data.augmentations.*.short_edge_length": (
        whole(1, 8192) | list_of(whole(1, 8192)) | NONE,
        FIXED,
    ),
    "data.augmentations.*.max_size": (whole(1, 2**63) | NONE, FIXED),
    "data.augmentations.*.crop_size": (list_of(number(0.01, 8192), 2), FIXED),
    "data.augmentations.1.prob": (SHARE, DERIVE),  # the quick recipes' mirror
    "data.augmentations.*.prob": (SHARE, FIXED),
    "data.augmentations.*.most": (number(1, 8), FIXED),
    "data.mapper": (CALL, FIXED),
    "data.evaluators": (list_of(CALL), RESUME),
    "data.workers": (whole(0, 256) | NONE, RESUME),
    "data.crop_size": (Kind(lambda v: v == 0 and type(v) is int, "0") | whole(32, 8192), DERIVE),
    "data.views": (whole(0, 10**7), DERIVE),
    "data.repeats": (whole(1), DERIVE),
    "data.cache_gb": (number(0.001, 10**4), RESUME),
    "data.cache": (TEXT, RESUME),
    "train.output_dir": (Kind(lambda v: isinstance(v, str) and v != "", "a folder"), MOVE),
    "train.init_checkpoint": (TEXT, MOVE),
    "train.backbone_weights": (TEXT, MOVE),
    "train.head_weights": (TEXT, MOVE),
    "train.new_modules": (list_of(TEXT), FIXED),
    "train.seed": (whole(-1, 2**63), FIXED),
    "train.device": (TEXT, RESUME),
    "train.precision": (PRECISION, RESUME),
    "train.fuse": (FLAG, RESUME),
    "train.compile": (FLAG, RESUME),
    "train.epochs": (number(1e-4, 10**6) | NONE, RESUME),
    "train.max_iter": (whole(1) | NONE, RESUME),
    "train.max_minutes": (number(1e-4, 10**6) | NONE, RESUME),
    "train.batch_size": (whole(1, 4096), FIXED),
    "train.images_per_pass": (whole(1, 4096), RESUME),
    "train.base_lr": (RATE, RESUME),
    "train.base_batch_size": (whole(1, 4096), FIXED),
    "train.finetune_factor": (number(1e-6, 1) | NONE, MOVE),
    "train.lr_factors": (mapping_of(FACTOR), FIXED),
    "train.no_decay": (list_of(Kind(_is_pattern, "a regular expression")), FIXED),
    "train.warmup_steps": (whole(0), RESUME),
    "train.clip_norm": (number(1e-12, math.inf) | NONE, RESUME),
    "train.ema_decay": (number(1e-6, 0.999999) | NONE, FIXED),
    "train.max_skipped": (whole(1), RESUME),
    "train.evaluations": (whole(0), RESUME),
    "train.eval_period": (whole(1) | NONE, RESUME),
    "train.patience": (whole(1) | NONE, RESUME),
    "train.checkpoint_minutes": (number(1e-6, 10**6), RESUME),
    "train.checkpoint_period": (whole(1) | NONE, RESUME),
    "train.keep_checkpoints": (whole(1), RESUME),
    "train.log_period": (whole(1), RESUME),
    "train.hooks": (list_of(CALL), RESUME),
    "train.writers": (list_of(CALL), MOVE),
    "test.min_size": (SIDE, DERIVE),
    "test.max_size": (whole(32, 32_768), DERIVE),
    "test.tiles": (FLAG, DERIVE),
    "test.tile_scale": (number(0, 8), DERIVE),
    "test.precision": (PRECISION, FIXED),
    "test.score_threshold": (SHARE, FIXED),
    "test.second_look": (FLAG, FIXED),
    "test.fuse": (FLAG, RESUME),
    "test.compile": (FLAG, RESUME),
    "optimizer": (CALL, FIXED),
    "optimizer.lr": (number(1e-12, math.inf) | NONE, RESUME),
    "optimizer.weight_decay": (FACTOR, FIXED),
    "optimizer.betas": (list_of(number(0, 0.999999), 2), FIXED),
    "optimizer.momentum": (number(0, 0.999999), FIXED),
    "optimizer.eps": (SHARE, FIXED),
    "lr_multiplier": (CALL, RESUME),
    "lr_multiplier.values": (list_of(FACTOR), FIXED),
    "lr_multiplier.milestones": (list_of(number(0, 10**9)), FIXED),
    "lr_multiplier.*_value": (FACTOR, FIXED),
    "model.frozen": (list_of(TEXT), LOAD | DERIVE),
    "model.pixel_mean": (list_of(number(-1000, 1000), 3) | NONE, FIXED),
    "model.pixel_std": (list_of(number(1e-3, 1000), 3) | NONE, FIXED),
    "model.queries.count": (whole(1, 5000), DERIVE),
    "model.objective": (CALL, LOAD),
    "model*.classification": (CALL, LOAD),
    "model.*.input_shape": (ANY, LOAD | MOVE),  # it follows the backbone
    "model.backbone*.weights": (TEXT, LOAD | MOVE),
    "model.*.freeze_stem": (FLAG, LOAD),
    "model.*.batch_norm": (one_of("frozen_statistics", "frozen", "train"), LOAD),
    "model.*.dropout": (number(0, 0.99), LOAD),
    "model.*.drop_path_rate": (number(0, 0.99), LOAD),
    "model.*.sampler": (one_of("gathered", "plain", "fused"), LOAD),
    "model.*.alternate": (FLAG, LOAD),
    "model.*.adaptive_*": (FLAG, LOAD),
    "model.*.pyramid": (one_of("none", "sum", "fpn", "pafpn"), FIXED),
    "model.*.l1_format": (one_of("xyxy", "cxcywh"), FIXED),
    "model.*.mixing": (list_of(one_of("channel", "spatial")), FIXED),
    "model.*.blocks": (list_of(whole(1, 100)), FIXED),
    "model.*.deformable": (list_of(TEXT), FIXED),
    "model.*.num_classes": (whole(1, 100_000), FIXED),
    "model.*.jitter": (number(0, 0.499), FIXED),
    "model.*.skip": (whole(0, 4), FIXED),
    "model.decoder.depth": (number(-10, 10), FIXED),
    **{
        f"model.*.{name}": (kind, FIXED)
        for kind, names in [
            (WIDTH, "dim hidden count neighbours num_queries"),
            (whole(1, 1024), "heads groups in_points out_points positives"),
            (whole(1, 100), "stages layers levels"),
            (SHARE, "alpha least_iou threshold"),
            (FACTOR, "gamma reach class_weight l1_weight giou_weight background_weight"),
        ]
        for name in names.split()
    },
}


def setting(key: str) -> tuple[Kind, May]:
    rows = (row for pattern, row in SETTINGS.items() if fnmatchcase(key, pattern))
    return next(rows, (ANY, FIXED))


def may(key: str, what: May) -> bool:
    """Whether this key, or a section that it is in, may do any of `what`."""
    parts = key.split(".")
    return any(setting(".".join(parts[: i + 1]))[1] & what for i in range(len(parts)))


def kind_of(key: str) -> Kind:
    kind, freedom = setting(key)
    return kind | NONE if freedom & DERIVE else kind


# In the order in which they depend on each other: sizes and what is frozen come before the views.
DERIVED = sorted((key for key in SETTINGS if SETTINGS[key][1] & DERIVE), key=lambda k: "data." in k)
