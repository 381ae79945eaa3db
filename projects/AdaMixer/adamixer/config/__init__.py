"""Finding, overriding, checking and building LazyConfigs."""

from .files import build, differences, get_config, plain, shipped_configs

__all__ = ["build", "differences", "get_config", "plain", "shipped_configs"]
