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
        self.layout = torch.tensor(layout).to(table.device, non_blocking=True)

    def __call__(self, points: Tensor) -> Tensor:
        batch, cells, channels = self.table.shape
        groups = points.shape[2]
        strides, widths, heights, starts = self.layout.unbind(-1)  # [levels]
        columns, x_weights = _neighbours(points[..., 0:1] / strides, widths)
        rows, y_weights = _neighbours(points[..., 1:2] / strides, heights)
        y_weights = y_weights * self.level_weights(points[..., 2])[..., None]

        # [B, N, G, P, levels, 2, 2]
        weights = y_weights[..., :, None] * x_weights[..., None, :]
        cell = (starts[:, None] + rows * widths[:, None])[..., :, None] + columns[..., None, :]
        image = torch.arange(batch, device=points.device).view(-1, 1, 1, 1, 1, 1, 1)
        group = torch.arange(groups, device=points.device).view(-1, 1, 1, 1, 1)
        index = cell * groups + (image * cells * groups + group)

        corners = 4 * len(self.strides)
        index, weights = index.reshape(-1, corners), weights.reshape(-1, corners)
        values = self.reader(index, weights, channels // groups)
        return values.view(*points.shape[:-1], -1)


def _neighbours(position: Tensor, extent: Tensor) -> tuple[Tensor, Tensor]:
    """The two cells around each position and their weights, zero outside the map.

    [..., levels] in cells, [levels] -> two of [..., levels, 2].
    """
    position = position - 0.5  # cell centres lie at half-integers
    low = position.detach().floor()
    cells = torch.stack([low, low + 1], -1)
    fraction = position - low
    weights = torch.stack([1 - fraction, fraction], -1)
    inside = (cells >= 0) & (cells < extent[:, None])
    # A NaN is not inside, so it reads cell 0 and reaches the loss instead of crashing here.
    return torch.where(inside, cells, 0).long(), weights * inside
