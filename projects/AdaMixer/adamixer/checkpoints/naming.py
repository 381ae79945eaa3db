"""What the converters share."""

import re

from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from torch import Tensor

COCO_IDS: list[int] = [category["id"] for category in COCO_CATEGORIES if category["isthing"]]
COCO_NAMES: list[str] = [category["name"] for category in COCO_CATEGORIES if category["isthing"]]


def rename(weights: dict[str, Tensor], rules: list[tuple[str, str]]) -> dict[str, Tensor]:
    """Apply every (pattern, replacement) to every key, in order."""
    for pattern, replacement in rules:
        weights = {re.sub(pattern, replacement, key): value for key, value in weights.items()}
    return weights
