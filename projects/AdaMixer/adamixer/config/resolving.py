"""The one place where a config is put together. Later sources win over earlier ones:

the defaults, the config file, what a checkpoint remembers, the overrides. What is still None then
comes from the training data.
"""

import logging
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from detectron2.config import LazyCall as L
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from .. import modeling
from ..errors import UserError
from .building import differences, leaves, plain
from .checks import check_config, drop_spare_sections
from .overrides import apply_overrides, overridden
from .reading import SHIPPED, as_config, read_config
from .settings import DERIVED, May, may

logger = logging.getLogger(__name__)

Source: TypeAlias = str | os.PathLike[str] | dict[str, Any] | DictConfig
SIZES = ("test.min_size", "test.max_size")
_TAKES_SHAPES = ("ChannelMapper", "DetrEncoder", "TokenPyramid", "ProbedDecoder")
_TAKES_WEIGHTS = ("TimmBackbone", "DetailedViT")


def get_config(config: Source, overrides: Sequence[str] = ()) -> DictConfig:
    """Load a config and apply `key=value` overrides.

    `config` is a path, a name under `configs/` such as `adamixer/r50_1x`, or the sections of one
    as a dict, which the defaults complete.
    """
    return resolve(config, overrides)


def resolve(
    config: Source, overrides: Sequence[str], stored: dict[str, Any] | None = None
) -> DictConfig:
    """`stored` is the config inside the checkpoint whose weights are about to be used."""
    defaults = read_config(SHIPPED / "common/defaults.py")
    if isinstance(config, dict):
        cfg = as_config({**OmegaConf.to_container(defaults), **config})
    else:
        cfg = config if isinstance(config, DictConfig) else read_config(config)
    sections = ["model", *map(str, defaults)]
    try:
        drop_spare_sections(cfg, sections)
        if missing := [section for section in sections if section not in cfg]:
            raise UserError(f"The config lacks {', '.join(missing)}. Import them from another.")
        _complete(cfg, defaults)
        if stored:
            _take_stored(cfg, defaults, stored)
        apply_overrides(cfg, overrides)
        typed = overridden(overrides)
        if (
            stored
            and typed & set(SIZES) == {"test.min_size"}
            and isinstance(cfg.test.min_size, int)
        ):
            _keep_aspect(cfg, stored["test"])
        check_config(cfg)
    except OmegaConfBaseException as error:
        raise UserError(f"The config cannot be resolved: {error}") from error
    return cfg


def _complete(cfg: DictConfig, defaults: DictConfig) -> None:
    """Add what a stored config leaves out, and what came after the release that wrote it."""
    for section in ("train", "test", "data"):
        for name, value in plain(defaults[section], resolve=False).items():
            if name not in cfg[section].keys():  # noqa: SIM118, as `in` would resolve it
                cfg[section][name] = value
    for key, part in leaves({"model": plain(cfg.model, resolve=False)}):
        target = part.get("_target_", "") if isinstance(part, dict) else ""
        name = target.removeprefix(f"{modeling.__name__}.")
        if name in _TAKES_SHAPES and "input_shape" not in part:
            shapes = L(modeling.output_shape)(backbone="${model.backbone}")
            OmegaConf.update(cfg, f"{key}.input_shape", shapes)
        if name in _TAKES_WEIGHTS and "weights" not in part:
            OmegaConf.update(cfg, f"{key}.weights", "${train.backbone_weights}")


def to_store(cfg: DictConfig) -> dict[str, Any]:
    """The `model` and `test` sections as plain values, without what `_complete` puts back."""

    def trimmed(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        name = value.get("_target_", "").removeprefix(f"{modeling.__name__}.")
        left_out = "input_shape" * (name in _TAKES_SHAPES) or "weights" * (name in _TAKES_WEIGHTS)
        return {key: trimmed(item) for key, item in value.items() if key != left_out}

    return {"model": trimmed(plain(cfg.model)), "test": plain(cfg.test)}


def _take_stored(cfg: DictConfig, defaults: DictConfig, stored: dict[str, Any]) -> None:
    """The weights were trained at the stored sizes. Other settings fill in a config's defaults."""
    for key, value in leaves(stored):
        tested = key.startswith("test.") and key.removeprefix("test.") in defaults.test
        if not (tested or key in (*DERIVED, "model.pixel_mean", "model.pixel_std")):
            continue
        if "${" in str(value):
            raise UserError(f"The checkpoint's {key} is not a plain value, so it is not opened.")
        if key in SIZES or OmegaConf.select(cfg, key, default="absent") in (
            None,
            OmegaConf.select(defaults, key),
        ):
            OmegaConf.update(cfg, key, value, merge=False)


def _keep_aspect(cfg: DictConfig, stored: dict[str, Any]) -> None:
    """A larger short side takes the limit on the long one with it."""
    growth = cfg.test.min_size / stored["min_size"]
    if cfg.test.min_size > stored["max_size"] or (growth > 1 and stored["max_size"] < 1333):
        cfg.test.max_size = math.ceil(growth * stored["max_size"])


def require_same_model(cfg: DictConfig, stored: dict[str, Any], source: str) -> None:
    """Weights can fit a model that computes something else, such as one with other heads."""
    for key, pair in differences(plain(cfg.model), stored.get("model"), "model").items():
        given, trained = pair
        if key.endswith(".name"):  # the tag only names the weights that training began with
            given, trained = (str(name).split(".")[0] for name in pair)
        # None stands for a default, or for a part whose absence loading the weights will catch.
        if None not in (given, trained) and given != trained and not may(key, May.LOAD):
            raise UserError(
                f"{source} was trained with {key}={trained}, but the config has {given}. "
                "Leave the config out to use the checkpoint's own."
            )


def fill_in(cfg: DictConfig, derive: Callable[[str], Any]) -> None:
    """Give each setting that was left open its value, in order, and log them."""
    open_keys = [key for key in DERIVED if OmegaConf.select(cfg, key, default="absent") is None]
    for key in open_keys:
        OmegaConf.update(cfg, key, derive(key))
    if open_keys:
        values = " ".join(f"{key}={OmegaConf.select(cfg, key)}" for key in open_keys)
        logger.info(f"Chosen for this data and run: {values}")
