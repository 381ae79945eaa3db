"""Datasets: reading labelled folders, checking them, and feeding them to training."""

import importlib
from typing import Any

from .catalog import Data, prepare_data, register_dataset
from .images import allow_large_images, read_image
from .orientation import chosen_orientation

__all__ = [
    "Data",
    "allow_large_images",
    "chosen_orientation",
    "prepare_data",
    "read_image",
    "register_dataset",
]


def __getattr__(name: str) -> Any:
    # The manual names these two here. They are built on this package, so they come on first use.
    if name not in ("DetectionEvaluator", "ground_truth"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("adamixer.evaluation.evaluator"), name)
