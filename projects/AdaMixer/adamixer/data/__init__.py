"""Datasets: reading labelled folders, checking them, and scoring against them."""

from .catalog import Data, prepare_data, register_dataset
from .evaluation import DetectionEvaluator, ground_truth
from .images import allow_large_images, read_image
from .orientation import chosen_orientation

__all__ = [
    "Data",
    "DetectionEvaluator",
    "allow_large_images",
    "chosen_orientation",
    "ground_truth",
    "prepare_data",
    "read_image",
    "register_dataset",
]
