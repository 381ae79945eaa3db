"""One image's detections, without PyTorch."""

from typing import NamedTuple

import numpy as np


class Found(NamedTuple):
    boxes: np.ndarray  # [N, 4], xyxy in pixels
    scores: np.ndarray  # [N]
    classes: np.ndarray  # [N], indices
