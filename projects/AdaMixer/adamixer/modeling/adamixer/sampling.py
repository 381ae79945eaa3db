"""Adaptive location sampling (section 3.3): where each query looks."""

import math

import torch
from torch import Tensor, nn

from ...boxes import xyzr_size
from ..layers import zero_linear


class SamplingPoints(nn.Module):
    """With `adaptive=False` only the bias learns, so all queries share offsets (Table 4a).

    Points start spread over `reach` times the box, on the level whose cells are 2 ** `depth` boxes.
    """

    def __init__(
        self, dim: int, groups: int, points: int, adaptive: bool, reach: float, depth: float
    ) -> None:
        super().__init__()
        self.shape = (groups, points, 3)
        self.generator = zero_linear(dim, groups * points * 3)
        self.generator.weight.requires_grad_(adaptive)

        bias = self.generator.bias.detach().view(self.shape)
        side = math.isqrt(points)
        if side * side == points:
            centres = (torch.arange(side) + 0.5) / side - 0.5
            bias[..., :2] = torch.cartesian_prod(centres, centres).flip(-1)
        else:
            bias[..., :2].uniform_(-0.5, 0.5)
        bias[..., :2] *= reach
        bias[..., 2] = depth

    def forward(self, content: Tensor, xyzr: Tensor) -> Tensor:
        """[B, N, D], [B, N, 4] -> (x, y, z) in pixels, [B, N, G, P, 3]."""
        offsets = self.generator(content).float().unflatten(-1, self.shape)  # Eq. 4
        xyzr = xyzr[:, :, None, None]
        xy = xyzr[..., :2] + offsets[..., :2] * xyzr_size(xyzr)  # Eq. 5
        return torch.cat([xy, xyzr[..., 2:3] + offsets[..., 2:]], -1)
