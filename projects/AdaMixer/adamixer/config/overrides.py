"""`key=value` overrides, read by the type of the value that they replace."""

import difflib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from ..errors import UserError

LENGTHS = ("train.epochs", "train.max_iter", "train.max_minutes")
_CHECKED_LATER = ("train.", "test.", "data.workers", "optimizer.lr")  # which of them may be None


def leaves(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key of a container, sections and list items included, with its value."""
    for name, value in config.items() if isinstance(config, dict) else enumerate(config):
        yield f"{prefix}{name}", value
        if isinstance(value, dict | list | tuple):
            yield from leaves(value, f"{prefix}{name}.")


def unknown_key(key: str, known: Sequence[str]) -> UserError:
    last = key.rpartition(".")[2]
    namesakes = [name for name in known if name.rpartition(".")[2] == last]
    near = difflib.get_close_matches(key, namesakes or known, 1, cutoff=0)
    return UserError(f"There is no setting {key}. Did you mean {near[0]}?")


def apply_overrides(cfg: DictConfig, overrides: Sequence[str]) -> None:
    if isinstance(overrides, str):
        raise UserError(f"Overrides are a list: write [{overrides!r}].")
    # A length that is asked for replaces the one that the config inherited.
    typed = {override.partition("=")[0].strip() for override in overrides}
    if typed & set(LENGTHS):
        for key in set(LENGTHS) - typed:
            OmegaConf.update(cfg, key, None)
    elif cfg.train.max_iter is not None or cfg.train.max_minutes is not None:
        cfg.train.epochs = None

    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals:
            raise UserError(f"Write overrides as key=value, with no spaces: {override!r}.")
        present = dict(leaves(OmegaConf.to_container(cfg)))
        for link, source in present.items():
            if f"{key}.".startswith(f"{link}.") and str(source).startswith("${.."):
                raise UserError(f"{link} follows {source}. Change it there.")
        if key not in present:
            raise unknown_key(key, list(present))
        value = _parse(key, text, OmegaConf.select(cfg, key))
        OmegaConf.update(cfg, key, value, merge=False)


def _parse(key: str, text: str, present: Any) -> Any:
    if isinstance(present, str):
        if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
            text = text[1:-1]
        # Text settings are empty, never None, and a path is never an interpolation.
        return "" if text in ("None", "null") else os.path.expanduser(text).replace("${", r"\${")
    optional = present is None or isinstance(present, Mapping) or key.startswith(_CHECKED_LATER)
    if text in ("None", "null") and optional and not isinstance(present, bool | Sequence):
        return None
    kinds: tuple[type, ...]
    if isinstance(present, bool):
        kinds, wanted = (bool,), "True or False"
    elif isinstance(present, Sequence):
        kinds, wanted = (list,), "a list such as [a,b]"
    elif isinstance(present, Mapping):
        kinds, wanted = (dict,), "a mapping such as {a: 1}"
    elif present is None:
        kinds, wanted = (int, float, list), "a number"
    elif isinstance(present, int) and key not in LENGTHS:
        kinds, wanted = (int,), "a whole number"
    else:
        kinds, wanted = (int, float), "a number"
    try:
        value = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))["value"]
    except (yaml.YAMLError, ValueError):
        value = text
    if type(value) not in kinds:
        raise UserError(f"{key} takes {wanted}, not {text!r}.")
    return float(value) if isinstance(present, float) else value
