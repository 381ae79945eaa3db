"""Position-aware self-attention between queries (section 3.5)."""

import torch
from torch import Tensor, nn

from ...boxes import from_xyzr, intersection_over_foreground
from ..layers import attention, require_multiple, sine_code


class PositionAwareAttention(nn.Module):
    """`sinusoid` and `iof` are the two switches of Table 4f."""

    def __init__(self, dim: int, heads: int, sinusoid: bool, iof: bool) -> None:
        super().__init__()
        require_multiple(dim, 8, "the positional code's parts")
        self.sinusoid = sinusoid
        self.attention = attention(dim, heads)
        self.tau = nn.Parameter(torch.rand(heads) * 4) if iof else None  # alpha in Eq. 13
        self.norm = nn.LayerNorm(dim)

    def forward(self, content: Tensor, xyzr: Tensor) -> Tensor:
        """[B, N, D], [B, N, 4] -> [B, N, D]."""
        if self.sinusoid:
            position = torch.cat([xyzr[..., :2] / 1000, xyzr[..., 2:]], -1)
            # As released, the code stays in the values and the residual too.
            content = content + sine_code(position, content.shape[-1] // 4)
        bias = None
        if self.tau is not None:
            boxes = from_xyzr(xyzr)
            inside = intersection_over_foreground(boxes[:, :, None], boxes[:, None])
            bias = ((inside + 1e-7).log()[:, None] * self.tau[:, None, None]).flatten(0, 1)
        # Eq. 13
        attended, _ = self.attention(content, content, content, attn_mask=bias, need_weights=False)
        return self.norm(content + attended)
