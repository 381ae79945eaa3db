"""The `test` settings applied to a detector. Evaluation and `DefaultPredictor` both run this."""

from typing import Any

import numpy as np
import torch
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.structures import Instances
from torch import nn

from .devices import autocast, choose_precision
from .modeling import Detector
from .second_look import SecondLook


class Inference(nn.Module):
    """Takes Detectron2's input dicts, resized to test size.

    The second look cuts from the original, so with it images come in at their own size.
    """

    def __init__(
        self,
        detector: Detector,
        *,
        min_size: int,
        max_size: int,
        precision: str,
        score_threshold: float,
        second_look: bool,
    ) -> None:
        super().__init__()
        self.detector = detector
        self.resize = ResizeShortestEdge(min_size, max_size)
        self.precision = precision
        self.score_threshold = score_threshold
        self.second_look = SecondLook() if second_look else None
        self._precisions: dict[torch.device, str] = {}
        self.training = detector.training

    def forward(self, inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        device = self.detector.device
        if device not in self._precisions:
            self._precisions[device] = choose_precision(self.precision, device)
        with autocast(self._precisions[device], device):
            if self.second_look is None:
                found = [output["instances"] for output in self.detector(inputs)]
            else:
                images = (x["image"].permute(1, 2, 0).byte().cpu().numpy() for x in inputs)
                found = [self.second_look(self._detect, image) for image in images]
        return [{"instances": each[each.scores >= self.score_threshold]} for each in found]

    def _detect(self, image: np.ndarray) -> Instances:
        resized = self.resize.get_transform(image).apply_image(image)
        height, width = image.shape[:2]
        x = {"image": torch.tensor(resized).permute(2, 0, 1), "height": height, "width": width}
        return self.detector([x])[0]["instances"]
