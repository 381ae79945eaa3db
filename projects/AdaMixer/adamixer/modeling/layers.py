"""Small layers that both detectors use."""

import torch
from torch import Tensor, nn

from ..errors import UserError
from ..structures import Classification


def linear(inputs: int, outputs: int) -> nn.Linear:
    """Xavier-uniform weights and PyTorch's default bias."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    return layer


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def classifier(dim: int, classification: Classification, width: int | None = None) -> nn.Linear:
    """Keep the result in an attribute named `classifier`: that marks its rows as classes."""
    layer = linear(dim, width or classification.width)
    if classification.initial_bias is not None:
        nn.init.constant_(layer.bias, classification.initial_bias)
    return layer


def attention(dim: int, heads: int, dropout: float = 0.0) -> nn.MultiheadAttention:
    require_multiple(dim, heads, "the number of heads")
    layer = nn.MultiheadAttention(dim, heads, dropout, batch_first=True)
    nn.init.xavier_uniform_(layer.out_proj.weight)
    return layer


def require_multiple(dim: int, factor: int, name: str) -> None:
    if factor < 1 or dim < 1 or dim % factor:
        raise UserError(f"The width, {dim}, must be a multiple of {name}, {factor}.")


def sine_code(values: Tensor, channels: int) -> Tensor:
    """[..., V] -> [..., V * channels]: sin and cos in turn, at falling frequencies."""
    exponents = torch.arange(0, channels, 2, device=values.device) / channels
    angles = values[..., None] / 10000**exponents
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-3)


class FeedForward(nn.Module):
    """Two linear layers, a residual and a layer norm. [..., D] -> [..., D]."""

    def __init__(self, dim: int, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.expand = linear(dim, hidden)
        self.contract = linear(hidden, dim)
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(dim)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + self.dropout(self.contract(self.dropout(self.expand(x).relu()))))
