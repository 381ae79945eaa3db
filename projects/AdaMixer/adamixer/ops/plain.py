"""Interpolation in AdaMixer's 3D feature space (section 3.3), as the paper describes it."""

import math
from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

TAU_Z = 2.0


class Sampler(ABC):
    """Made once for a batch from maps [B, G * C, H, W], then read by every stage, in fp32."""

    def __init__(self, maps: list[Tensor], strides: list[int]) -> None:
        self.maps = maps
        self.strides = strides

    @abstractmethod
    def __call__(self, points: Tensor) -> Tensor:
        """Points [B, N, G, P, 3] as (x, y, z) in pixels -> values [B, N, G, P, C]."""

    def level_weights(self, z: Tensor, axis: int = -1) -> Tensor:
        """Eq. 6. [...] -> the same with an axis of levels."""
        distances = torch.stack([z - math.log2(stride) for stride in self.strides], axis)
        return (-distances.square() / TAU_Z).softmax(axis)


class PlainSampler(Sampler):
    """One `grid_sample` for each level."""

    def __call__(self, points: Tensor) -> Tensor:
        batch, _, groups, _, _ = points.shape
        x, y, z = points.transpose(1, 2).flatten(0, 1).unbind(-1)  # [B * G, N, P]
        weights = self.level_weights(z).unbind(-1)
        values = points.new_zeros(())
        for level, stride, weight in zip(self.maps, self.strides, weights):
            height, width = level.shape[-2:]
            grid = torch.stack([x / (stride * width), y / (stride * height)], -1) * 2 - 1
            grouped = level.to(points.dtype).reshape(batch * groups, -1, height, width)
            values = values + F.grid_sample(grouped, grid, align_corners=False) * weight[:, None]
        return values.unflatten(0, (batch, groups)).permute(0, 3, 1, 4, 2)
