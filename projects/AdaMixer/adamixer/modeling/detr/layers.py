"""What DETR's encoder and decoder share."""

import math

import torch
from torch import Tensor, nn

from ..layers import attention, sine_code


def positions(padding: Tensor, dim: int) -> Tensor:
    """Sine codes of (y, x), each running to 2 pi over the image. [B, H, W] -> [B, H * W, D]."""
    y, x = (~padding).float().cumsum(1), (~padding).float().cumsum(2)
    yx = torch.stack([y / (y[:, -1:] + 1e-6), x / (x[:, :, -1:] + 1e-6)], -1)
    return sine_code(yx * 2 * math.pi, dim // 2).flatten(1, 2)


class Attention(nn.Module):
    """Attention with a residual and a layer norm after it."""

    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention = attention(dim, heads, dropout)
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(dim)

    def forward(
        self, x: Tensor, query: Tensor, key: Tensor, value: Tensor, padding: Tensor | None = None
    ) -> Tensor:
        """x and query [B, N, D]; key and value [B, T, D]; padding [B, T] -> [B, N, D]."""
        attended, _ = self.attention(query, key, value, padding, need_weights=False)
        return self.norm(x + self.dropout(attended))
