"""Labelled boxes on an image.

Pillow draws them: Detectron2's `Visualizer` renders a Matplotlib figure, too slowly for video.
"""

import colorsys
from collections.abc import Sequence
from functools import cache

import numpy as np
from detectron2.structures import Instances
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from .fonts import font_for

_GOLDEN_RATIO = 0.618034
_HEAD, _TAIL = 22, 17  # the characters that a long name keeps


def class_color(index: int) -> tuple[float, float, float]:
    """RGB in 0-1. Steps of the golden ratio keep the hues of nearby classes far apart."""
    return colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1, 0.85, 0.95)


def text_color(background: Sequence[float]) -> str:
    """What can be read on this RGB colour, in 0-1."""
    return "black" if np.dot(background, (0.299, 0.587, 0.114)) > 0.5 else "white"


def plain(text: str) -> str:
    """Text that Matplotlib will not take for a formula."""
    return text.replace("$", r"\$")


def printable(text: str) -> str:
    """Valid Unicode, which a file's name need not be."""
    return text.encode(errors="backslashreplace").decode()


def short(name: str) -> str:
    """A name on one line that fits a label. Its end stays, since names often differ only there."""
    name = " ".join(printable(name).split())
    return name if len(name) <= _HEAD + 1 + _TAIL else f"{name[:_HEAD]}…{name[-_TAIL:]}"


def draw_detections(
    image_rgb: np.ndarray, found: Instances, class_names: Sequence[str]
) -> np.ndarray:
    """`draw_boxes` for a predictor's results, labelled with class and score."""
    classes, scores = found.pred_classes.tolist(), found.scores.tolist()
    labels = [f"{short(class_names[i])} {score:.0%}" for i, score in zip(classes, scores)]
    return draw_boxes(image_rgb, found.pred_boxes.tensor.cpu().numpy(), labels, classes)


def draw_boxes(
    image_rgb: np.ndarray, boxes_xyxy: ArrayLike, labels: list[str], classes: list[int]
) -> np.ndarray:
    """A copy of a uint8 RGB image [H, W, 3] with boxes [N, 4], in pixels, coloured by class.

    Where labels overlap, the earlier one is on top.
    """
    image = Image.fromarray(image_rgb)
    pen = ImageDraw.Draw(image)
    size = max(10, round((image.width * image.height) ** 0.5 / 48))
    boxes = np.asarray(boxes_xyxy, dtype=np.float64).reshape(-1, 4).round().astype(int).tolist()
    colors = [tuple(round(255 * value) for value in class_color(int(i))) for i in classes]
    drawn = list(zip(boxes, colors, labels))[::-1]
    for (x0, y0, x1, y1), color, _ in drawn:
        pen.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), None, color, max(1, size // 5))
    margin = size // 5
    for (x, y, _, _), color, label in drawn:
        if text := " ".join(printable(label).split()):
            font = _font(font_for(text), size)
            width, height = round(font.getlength(text)) + 2 * margin, sum(font.getmetrics())
            x = max(0, min(x, image.width - width))
            y = y - height if y >= height else max(y, 0)  # inside the box, at the image's top
            pen.rectangle((x, y, x + width, y + height - 1), color)
            pen.text((x + margin, y), text, text_color([value / 255 for value in color]), font)
    return np.array(image)


@cache
def _font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)
