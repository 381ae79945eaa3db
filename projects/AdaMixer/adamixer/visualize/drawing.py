"""Labelled boxes on an image."""

import colorsys

import numpy as np
from detectron2.utils.visualizer import Visualizer
from numpy.typing import ArrayLike

_GOLDEN_RATIO = 0.618034


def class_color(index: int) -> tuple[float, float, float]:
    """RGB in 0-1. Steps of the golden ratio keep the hues of nearby classes far apart."""
    return colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1, 0.85, 0.95)


def plain(text: str) -> str:
    """Text that Matplotlib will not take for a formula."""
    return text.replace("$", r"\$")


def draw_boxes(
    image_rgb: np.ndarray, boxes_xyxy: ArrayLike, labels: list[str], classes: list[int]
) -> np.ndarray:
    """A copy of a uint8 RGB image [H, W, 3] with boxes [N, 4], in pixels, coloured by class."""
    if not labels:
        return image_rgb.copy()
    canvas = Visualizer(image_rgb).overlay_instances(
        boxes=np.asarray(boxes_xyxy, dtype=np.float64),
        labels=[plain(label) for label in labels],
        assigned_colors=[class_color(int(index)) for index in classes],
    )
    return canvas.get_image()
