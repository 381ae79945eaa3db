"""Defaults that follow other settings, until they are set themselves."""

from typing import Any

from omegaconf import DictConfig, OmegaConf

from .building import plain

LENGTHS = ("epochs", "max_iter", "max_minutes")
PREFIX = "${adamixer."


def unless_set(length: float) -> str:
    """A run's length that gives way when any length is set to a number."""
    return f"{PREFIX}unless_set:{length}}}"


def training_size(name: str, otherwise: int) -> str:
    """`min_size` or `max_size` of training, if that is at one size."""
    return f"{PREFIX}training_size:{name},{otherwise}}}"


def settled(cfg: DictConfig) -> dict[str, Any]:
    """Plain values, with these defaults written out. Links between parts stay."""
    written = plain(cfg, resolve=False)
    for section in ("train", "test"):
        for name, value in written[section].items():
            if str(value).startswith(PREFIX):
                written[section][name] = cfg[section][name]
    return written


def _unless_set(length: float, *, _parent_: DictConfig) -> float | None:
    raw: Any = OmegaConf.to_container(_parent_)
    return None if any(isinstance(raw.get(key), int | float) for key in LENGTHS) else length


def _training_size(name: str, otherwise: int, *, _root_: DictConfig) -> int:
    for step in reversed(OmegaConf.select(_root_, "data.augmentations", default=[])):
        raw: Any = OmegaConf.to_container(step) if OmegaConf.is_dict(step) else {}
        if "ResizeShortestEdge" in str(raw.get("_target_")):
            sides, longest = raw.get("short_edge_length"), raw.get("max_size")
            sides = sides if isinstance(sides, list) else [sides]
            size = sides[0] if name == "min_size" else longest
            return size if len(set(sides)) == 1 and isinstance(size, int) else otherwise
    return otherwise


OmegaConf.register_new_resolver("adamixer.unless_set", _unless_set, replace=True)
OmegaConf.register_new_resolver("adamixer.training_size", _training_size, replace=True)
