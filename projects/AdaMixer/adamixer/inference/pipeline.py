"""The `test` settings applied to a detector. Evaluation and both predictors run this."""

from typing import Any

import numpy as np
import torch
from detectron2.data.transforms import ResizeShortestEdge, ResizeTransform
from detectron2.structures import Instances
from torch import nn

from ..devices import autocast, choose_precision
from ..errors import UserError
from ..modeling import Detector
from ..modeling.detector import Inputs
from ..speed import fuse_for_inference
from .second_look import SecondLook


class Inference(nn.Module):
    """Takes Detectron2's input dicts, as `prepare` makes them. `detector` is the model that runs.

    Args:
        fuse: call `fuse_for_inference` on the detector, which then can no longer be trained.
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
        fuse: bool,
        compile: bool,
    ) -> None:
        super().__init__()
        self.detector = fuse_for_inference(detector, compile) if fuse else detector
        self.min_size, self.max_size = min_size, max_size
        self.precision = choose_precision(precision, detector.device)
        self.score_threshold = score_threshold
        self.second_look = SecondLook() if second_look else None
        self.eval()

    def resized_shape(self, image: np.ndarray) -> tuple[int, int]:
        return ResizeShortestEdge.get_output_shape(*image.shape[:2], self.min_size, self.max_size)

    def resized(self, image: np.ndarray) -> dict[str, Any]:
        """RGB [H, W, 3] -> a detector's input, at test size."""
        resize = ResizeTransform(*image.shape[:2], *self.resized_shape(image))
        return _as_input(resize.apply_image(image), image)

    def prepare(self, image: np.ndarray) -> dict[str, Any]:
        """RGB [H, W, 3] -> an input of this module. The second look cuts from the original."""
        return _as_input(image, image) if self.second_look else self.resized(image)

    @torch.no_grad()
    def forward(self, inputs: Inputs) -> list[dict[str, Instances]]:
        for x in inputs:
            _require_bytes(x["image"])
        if self.second_look is None:
            found = self._run(inputs)
        else:
            images = (x["image"].permute(1, 2, 0).byte().cpu().numpy() for x in inputs)
            found = [self.second_look(self._detect, image) for image in images]
        return [{"instances": each[each.scores >= self.score_threshold]} for each in found]

    def _detect(self, image: np.ndarray) -> Instances:
        return self._run([self.resized(image)])[0]

    def _run(self, inputs: Inputs) -> list[Instances]:
        with autocast(self.precision, self.detector.device):
            return [output["instances"] for output in self.detector(inputs)]


def _as_input(pixels: np.ndarray, original: np.ndarray) -> dict[str, Any]:
    height, width = original.shape[:2]
    return {
        "image": torch.from_numpy(pixels.copy()).permute(2, 0, 1),
        "height": height,
        "width": width,
    }


def _require_bytes(image: torch.Tensor) -> None:
    """`DefaultPredictor` turns any array into floats, so only their values can tell."""
    if image.is_floating_point():
        least, most = image.aminmax()
        if least < 0 or most > 255.5 or (most <= 1 and image.frac().any()):
            raise UserError(
                f"The image's values run from {least:.3g} to {most:.3g}. Give uint8, from 0 to 255."
            )
