"""Datasets: reading COCO, Pascal VOC and YOLO folders, checking them, and scoring against them."""

from .catalog import Data, prepare_data, register_dataset
from .evaluation import DetectionEvaluator, ground_truth
from .images import read_image

__all__ = [
    "Data",
    "DetectionEvaluator",
    "ground_truth",
    "prepare_data",
    "read_image",
    "register_dataset",
]
