"""AdaMixer and two-pass DETR for Detectron2."""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

_IS_COMMAND = bool(sys.argv) and Path(sys.argv[0]).stem in ("adamixer", "train_net")

if importlib.util.find_spec("detectron2") is None:
    _ADVICE = (
        "adamixer needs Detectron2, which is not on PyPI. Get it in one of these ways:\n"
        "  make env      (in a clone of adamixer; builds .venv/ with everything)\n"
        "  conda install -c conda-forge detectron2\n"
        "  pip install --no-build-isolation git+https://github.com/facebookresearch/detectron2.git"
    )
    if _IS_COMMAND:
        sys.exit(_ADVICE)
    raise ModuleNotFoundError(_ADVICE, name="detectron2")

_HOMES = {
    "Predictor": "inference.predictor",
    "get_config": "config",
    "predictor_config": "inference.default_predictor",
    "register_dataset": "data",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


# This registers the meta-architecture that `predictor_config` names. Commands import only what they
# use, so that `adamixer --help` does not wait for PyTorch.
if not _IS_COMMAND:
    __getattr__("predictor_config")
