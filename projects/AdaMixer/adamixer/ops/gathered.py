"""3D sampling as one weighted gather over a channels-last table of all levels."""

import torch
from torch import Tensor

from .plain import Sampler
from .table import TableReader


class GatheredSampler(Sampler):
    """A point is the weighted sum of four corners on each level: one `embedding_bag`."""

    def __init__(self, maps: list[Tensor], strides: list[int]) -> None:
        super().__init__(maps, strides)
        table = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], 1)
        # The weights must have the table's type, and half precision would move the points.
        self.table = table.to(torch.promote_types(table.dtype, torch.float32))  # [B, cells, G * C]
        self.reader = TableReader(self.table)
        layout, start = [], 0
        for level, stride in zip(maps, strides):
            height, width = level.shape[-2:]
            layout.append([stride, width, height, start])
            start += height * width
        self.layout = torch.tensor(layout, dtype=torch.int32).to(table.device, non_blocking=True)

    def __call__(self, points: Tensor) -> Tensor:
        batch, cells, channels = self.table.shape
        groups = points.shape[2]
        # The R points lie along the last axis, where arithmetic is fastest.
        x, y, z = points.reshape(-1, 3).T.contiguous()
        strides, widths, heights, starts = self.layout.T[..., None]  # [levels, 1]
        columns, x_weights = _neighbours(x / strides, widths)
        rows, y_weights = _neighbours(y / strides, heights)
        y_weights = y_weights * self.level_weights(z, 0)

        image = torch.arange(batch, device=points.device).view(-1, 1, 1, 1)
        group = torch.arange(groups, device=points.device).view(-1, 1)
        first = (image * cells * groups + group).expand(points.shape[:-1]).flatten()
        # [2, 2, levels, R]
        index = ((starts + rows * widths) * groups + first.int())[:, None] + columns * groups
        weights = y_weights[:, None] * x_weights
        index, weights = (each.flatten(0, 2).T.contiguous() for each in (index, weights))
        return self.reader(index, weights, channels // groups).view(*points.shape[:-1], -1)


def _neighbours(position: Tensor, extent: Tensor) -> tuple[Tensor, Tensor]:
    """The two cells around each position and their weights, zero outside the map.

    [levels, R] in cells, [levels, 1] -> two of [2, levels, R].
    """
    position = position - 0.5  # cell centres lie at half-integers
    low = position.detach().floor()
    cells = torch.stack([low, low + 1])
    fraction = position - low
    weights = torch.stack([1 - fraction, fraction])
    inside = (cells >= 0) & (cells < extent)
    # A NaN is not inside, so it reads cell 0 and reaches the loss instead of crashing here.
    return torch.where(inside, cells, 0).int(), weights * inside
