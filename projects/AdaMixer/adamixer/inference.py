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
from .speed import for_inference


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
        compile: bool,
    ) -> None:
        super().__init__()
        self.detector = detector
        self.resize = ResizeShortestEdge(min_size, max_size)
        self.precision = precision
        self.compiled = compile
        self.score_threshold = score_threshold
        self.second_look = SecondLook() if second_look else None
        self._prepared: tuple[object, Detector, str] | None = None
        self.training = detector.training

    def _fast(self) -> tuple[Detector, str]:
        """The detector's fast twin and its precision, made again if the weights move or change."""
        tensors = [*self.detector.parameters(), *self.detector.buffers()]
        state = [(tensor.data_ptr(), tensor._version) for tensor in tensors]
        if self._prepared is None or self._prepared[0] != state:
            precision = choose_precision(self.precision, self.detector.device)
            self._prepared = state, for_inference(self.detector, self.compiled), precision
        return self._prepared[1:]

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_prepared": None}  # packed weights cannot be copied

    @torch.no_grad()
    def forward(self, inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        if self.second_look is None:
            found = self._run(inputs)
        else:
            images = (x["image"].permute(1, 2, 0).byte().cpu().numpy() for x in inputs)
            found = [self.second_look(self._detect, image) for image in images]
        return [{"instances": each[each.scores >= self.score_threshold]} for each in found]

    def _run(self, inputs: list[dict[str, Any]]) -> list[Instances]:
        model, precision = self._fast()
        with autocast(precision, model.device):
            return [output["instances"] for output in model(inputs)]

    def _detect(self, image: np.ndarray) -> Instances:
        resized = self.resize.get_transform(image).apply_image(image)
        height, width = image.shape[:2]
        x = {"image": torch.tensor(resized).permute(2, 0, 1), "height": height, "width": width}
        return self._run([x])[0]
