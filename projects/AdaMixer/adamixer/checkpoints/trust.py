"""Turning the config inside a checkpoint into one that is safe to build."""

from typing import Any

from detectron2.modeling import FPN, ResNet
from detectron2.modeling.backbone.resnet import BasicStem
from detectron2.utils.registry import _convert_target_to_string

from .. import modeling, objectives
from ..errors import UserError
from .format import Checkpoint

KNOWN = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (modeling, objectives)
    for name in package.__all__
}
_DETECTRON2 = (ResNet, ResNet.make_default_stages, BasicStem, FPN)
KNOWN.update({_convert_target_to_string(target): target for target in _DETECTRON2})
MAX_VALUES = 10_000  # our largest config has about 100


def trusted_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """The checkpoint's `model` and `test` sections, naming only classes of this package."""
    if checkpoint.config is None:
        raise UserError(
            f"{checkpoint.source} does not say which model it is for. Name a config as well, "
            "such as adamixer/r50_1x."
        )
    budget = iter(range(MAX_VALUES))

    def refuse(what: str) -> UserError:
        return UserError(
            f"The config in {checkpoint.source} {what}, so it is not opened. If the model is "
            "your own, name its config file as well."
        )

    def visit(value: Any, depth: int) -> Any:
        if next(budget, None) is None or depth > 20:
            raise refuse("is too large")
        if isinstance(value, list):
            return [visit(item, depth + 1) for item in value]
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            section = {key: visit(item, depth + 1) for key, item in value.items()}
            if "weights" in section:
                raise refuse("names a file of weights")
            if "_target_" in section:
                target = section["_target_"]
                if not isinstance(target, str) or target not in KNOWN:
                    raise refuse(f"names {target!r}, which is not a class of adamixer")
                section["_target_"] = KNOWN[target]
            return section
        # OmegaConf would evaluate `${...}`, which can read the environment and make new targets.
        if not isinstance(value, str | int | float | None) or "${" in str(value):
            raise refuse(f"holds {value!r}, which is not a plain value")
        return value

    config = {name: visit(checkpoint.config.get(name), 0) for name in ("model", "test")}
    if not all(isinstance(part, dict) for part in config.values()):
        raise refuse("is incomplete")
    if "_target_" not in config["model"]:
        raise refuse("names no model")
    return config
