"""Config files, and the objects that they describe."""

import difflib
import os
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import LazyConfig, instantiate
from detectron2.utils.file_io import PathManager
from detectron2.utils.registry import _convert_target_to_string
from omegaconf import DictConfig, OmegaConf

from ..errors import UserError
from .checks import check_config
from .overrides import apply_overrides

PathManager.set_logging(False)  # iopath's telemetry prints a traceback on the first open

SHIPPED = Path(str(files("adamixer.configs")))


def shipped_configs() -> list[str]:
    """The names that `get_config` takes."""
    paths = (path.relative_to(SHIPPED).with_suffix("") for path in SHIPPED.glob("*/*.py"))
    return sorted(p.as_posix() for p in paths if p.parts[0] != "common" and p.name != "__init__")


def get_config(
    config: str | os.PathLike[str] | dict[str, Any], overrides: Sequence[str] = ()
) -> DictConfig:
    """Load a config and apply `key=value` overrides.

    `config` is a path, a name under `configs/` such as `adamixer/r50_1x`, or the sections of one
    as a dict, which the defaults complete.
    """
    defaults = _read(SHIPPED / "common/defaults.py")
    if isinstance(config, dict):
        cfg = OmegaConf.create(plain(defaults), flags={"allow_objects": True})
        cfg.merge_with(config)
    else:
        cfg = _read(_find(os.fspath(config)))
    missing = [section for section in ("model", *defaults) if section not in cfg]
    if missing:
        raise UserError(f"The config lacks {', '.join(missing)}. Import them from another config.")
    # What a config imports stays at its top level as a spare copy, where overrides would be lost.
    for name in set(cfg) - {"model", *defaults}:
        if "_target_" in cfg[name]:
            del cfg[name]
    apply_overrides(cfg, overrides)
    check_config(cfg, defaults)
    return cfg


def _find(config: str) -> Path:
    path = Path(config).expanduser()
    if path.is_file():
        return path.resolve()
    name, names = config.removeprefix("configs/").removesuffix(".py"), shipped_configs()
    if name in names:
        return SHIPPED / f"{name}.py"
    near = difflib.get_close_matches(name, names, 1)
    hint = f"Did you mean {near[0]}?" if near else f"The names are: {', '.join(names)}."
    raise UserError(f"There is no config file or name {config!r}. {hint}")


def _read(path: Path) -> DictConfig:
    if path.suffix not in (".py", ".yaml", ".yml"):
        raise UserError(f"{path} is not a config: those end in .py or .yaml.")
    try:
        if path.suffix == ".py":
            loaded = LazyConfig.load(str(path))
            # A file outside configs/ inherits by `cfg = get_config(...)`.
            own = OmegaConf.to_container(loaded.get("cfg", loaded))
            return DictConfig(own, flags={"allow_objects": True})
        return DictConfig(yaml.safe_load(path.read_bytes()), flags={"allow_objects": True})
    except Exception as error:  # a config is the user's own program
        raise UserError(f"Cannot load {path}: {error.__cause__ or error}") from error


def plain(config: Any, resolve: bool = True) -> Any:
    """Dicts, lists and scalars, with classes written as their names."""
    if OmegaConf.is_config(config):
        config = OmegaConf.to_container(config, resolve=resolve)
    if isinstance(config, dict):
        return {key: plain(value) for key, value in config.items()}
    if isinstance(config, list | tuple):
        return [plain(value) for value in config]
    if isinstance(config, os.PathLike):
        return os.fspath(config)
    return _convert_target_to_string(config) if hasattr(config, "__qualname__") else config


def build(config: Any, **arguments: Any) -> Any:
    """Detectron2's `instantiate`, but handing plain lists and dicts to the constructors."""
    container = OmegaConf.to_container(config, resolve=True)
    return instantiate({**container, **arguments} if arguments else container)


def differences(a: Any, b: Any, key: str = "") -> dict[str, tuple[Any, Any]]:
    """Dotted key -> both values, where two plain configs disagree on a key that both have."""
    if not (isinstance(a, dict) and isinstance(b, dict)):
        return {} if a == b else {key: (a, b)}
    found = {}
    for name in a:
        if name in b:
            found.update(differences(a[name], b[name], f"{key}.{name}".lstrip(".")))
    return found
