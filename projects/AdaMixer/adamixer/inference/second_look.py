"""The second look: detect again in the window where the first pass saw most small objects."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor

Window = tuple[int, int, int, int]  # x0, y0, x1, y1 in pixels


@dataclass(frozen=True)
class SecondLook:
    """Lengths are shares of the image's long side, so the rule is the same at any resolution."""

    small: float = 48 / 640  # a box is small if the square root of its area is less
    window: float = 0.6  # of each side
    positions: int = 5  # along each side
    min_score: float = 0.5  # the total score of small boxes that is worth a second pass
    edge: float = 2 / 640  # a box this near the window's edge may have been cut by it
    same_object: float = 0.5  # the IoU at which boxes of one class from the two passes are one
    first_box_weight: float = 0.3  # in the average of two such boxes
    unconfirmed_score: float = 0.5  # scales a small box's score if the second pass lacks it

    def __call__(self, detect: Callable[[np.ndarray], Instances], image: np.ndarray) -> Instances:
        """`detect` resizes an [H, W, 3] image to test size, and answers in that image's pixels."""
        first = detect(image)
        window = self.choose_window(first)
        if window is None:
            return first
        x0, y0, x1, y1 = window
        return self.merge(first, detect(image[y0:y1, x0:x1]), window)

    def _is_small(self, found: Instances) -> Tensor:
        return found.pred_boxes.area() < (self.small * max(found.image_size)) ** 2

    def _is_inside(self, found: Instances, window: Window) -> Tensor:
        """True for boxes clear of every edge of the window that is not an edge of the image."""
        height, width = found.image_size
        margin = self.edge * max(height, width)
        x0, y0, x1, y1 = found.pred_boxes.tensor.unbind(-1)
        return (
            ((x0 > window[0] + margin) | (window[0] == 0))
            & ((y0 > window[1] + margin) | (window[1] == 0))
            & ((x1 < window[2] - margin) | (window[2] == width))
            & ((y1 < window[3] - margin) | (window[3] == height))
        )

    def choose_window(self, first: Instances) -> Window | None:
        height, width = first.image_size
        w, h = (max(1, round(self.window * side)) for side in (width, height))
        windows = [
            (x, y, x + w, y + h)
            for y in np.linspace(0, height - h, self.positions).round().astype(int).tolist()
            for x in np.linspace(0, width - w, self.positions).round().astype(int).tolist()
        ]
        small = first[self._is_small(first)]
        totals = torch.stack([small.scores @ self._is_inside(small, w).float() for w in windows])
        return windows[int(totals.argmax())] if totals.max() >= self.min_score else None

    def merge(self, first: Instances, second: Instances, window: Window) -> Instances:
        """Small boxes inside the window come from `second`, which is in the window's pixels."""
        boxes = second.pred_boxes.tensor
        shifted = Boxes(boxes + boxes.new_tensor(window[:2]).repeat(2))
        second = Instances(first.image_size, **{**second.get_fields(), "pred_boxes": shifted})
        seen_again = self._is_small(first) & self._is_inside(first, window)
        old, new = (
            first[seen_again],
            second[self._is_small(second) & self._is_inside(second, window)],
        )

        overlaps = pairwise_iou(new.pred_boxes, old.pred_boxes)
        overlaps = (overlaps * (new.pred_classes[:, None] == old.pred_classes)).cpu()
        unconfirmed = torch.ones(len(old), dtype=torch.bool)
        for box, row in zip(new.pred_boxes.tensor, overlaps):  # best score first
            row = row * unconfirmed
            if len(old) and row.max() >= self.same_object:
                unconfirmed[row.argmax()] = False
                box.lerp_(old.pred_boxes.tensor[row.argmax()], self.first_box_weight)
        doubted = old[unconfirmed]
        doubted.scores = doubted.scores * self.unconfirmed_score

        merged = Instances.cat([first[~seen_again], new, doubted])
        return merged[merged.scores.argsort(descending=True, stable=True)]
