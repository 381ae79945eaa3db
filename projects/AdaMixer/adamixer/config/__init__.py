"""Finding, overriding, checking and building LazyConfigs."""

from .building import build, differences, plain
from .links import training_size, unless_set
from .reading import shipped_configs
from .resolving import get_config

__all__ = [
    "build",
    "differences",
    "get_config",
    "plain",
    "shipped_configs",
    "training_size",
    "unless_set",
]
