"""Adaptive content decoding (section 3.4): how each query reads what it sampled."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import UserError
from ..layers import linear


class AdaptiveMixing(nn.Module):
    """Mixes samples with matrices that the query generates.

    `order` lists the steps (Table 4b). With `adaptive=False` only the generator's bias learns,
    so all queries share the matrices (Table 4a).
    """

    def __init__(
        self,
        dim: int,
        groups: int,
        in_points: int,
        out_points: int,
        order: Sequence[str],
        adaptive: bool,
    ) -> None:
        super().__init__()
        if not order:
            raise UserError(f"Mixing is a list of 'channel' and 'spatial', not {order}.")
        channels, points = dim // groups, in_points
        self.groups = groups
        self.steps: list[tuple[str, tuple[int, int]]] = []
        self.mixed_shapes = []  # as constants, which an export needs
        for kind in order:
            shape = (channels, channels) if kind == "channel" else (out_points, points)
            points = points if kind == "channel" else out_points
            self.steps.append((kind, shape))
            self.mixed_shapes.append((points, channels))
        self.sizes = [rows * columns for _, (rows, columns) in self.steps]

        self.generator = nn.Linear(dim, groups * sum(self.sizes))
        nn.init.zeros_(self.generator.weight).requires_grad_(adaptive)
        self.output = linear(groups * points * channels, dim)

    def forward(self, content: Tensor, x: Tensor) -> Tensor:
        """[B, N, D] and samples [B, N, G, P, C] -> [B, N, D]."""
        generated = self.generator(content).unflatten(-1, (self.groups, -1))
        matrices = generated.split(self.sizes, -1)
        for (kind, shape), flat, mixed in zip(self.steps, matrices, self.mixed_shapes):
            matrix = flat.unflatten(-1, shape)  # Eq. 7 and 9
            x = x @ matrix if kind == "channel" else matrix @ x
            x = F.layer_norm(x, mixed).relu_()  # Eq. 8 and 10
        return self.output(x.flatten(2))
