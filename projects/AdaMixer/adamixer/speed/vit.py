"""timm's vision transformers, for when they need no gradients."""

from typing import Any

import torch
from timm.layers import Attention, LayerScale, Mlp
from torch import Tensor, nn

from .layers import ConstantLinear


class ConstantBlock(nn.Module):
    """A transformer block with its layer scales folded into the linear layers before them."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.heads = block.attn.num_heads
        self.norm1, self.norm2 = block.norm1, block.norm2
        self.qkv = ConstantLinear(block.attn.qkv)
        self.project = ConstantLinear(block.attn.proj, getattr(block.ls1, "gamma", None))
        self.expand = ConstantLinear(block.mlp.fc1, gelu=True)
        self.contract = ConstantLinear(block.mlp.fc2, getattr(block.ls2, "gamma", None))

    @staticmethod
    def fits(block: Any) -> bool:
        """Only the classic block: no further norms, gates or other activations."""
        attention, mlp = block.attn, block.mlp
        if type(attention) is not Attention or type(mlp) is not Mlp:
            return False
        unused = attention.q_norm, attention.k_norm, getattr(attention, "norm", None), mlp.norm
        return (
            all(isinstance(layer, nn.Identity | None) for layer in unused)
            and all(isinstance(scale, LayerScale | nn.Identity) for scale in (block.ls1, block.ls2))
            and type(mlp.act) is nn.GELU
        )

    def forward(self, x: Tensor) -> Tensor:
        """[B, L, width] -> [B, L, width]."""
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.project(attend(q, k, v).transpose(1, 2).flatten(2))
        return x.add_(self.contract(self.expand(self.norm2(x))))


def attend(q: Tensor, k: Tensor, v: Tensor, rows: int = 1600) -> Tensor:
    """[B, heads, L, C] each -> the same shape."""
    if q.device.type != "cpu" or q.dtype == torch.float32:
        return nn.functional.scaled_dot_product_attention(q, k, v)
    # PyTorch's fused kernel gains nothing from half precision on a CPU, and plain products do.
    scaled = q * q.shape[-1] ** -0.5
    heads = zip(*(each.flatten(0, 1).contiguous() for each in (scaled, k, v)))
    parts = [
        (some @ keys.T).softmax(-1) @ values
        for queries, keys, values in heads
        for some in queries.split(rows)
    ]
    return torch.cat(parts).view(q.shape)


def fuse_vit(body: Any) -> None:
    """Rewrite the body in place."""
    for index, block in enumerate(body.blocks):
        if ConstantBlock.fits(block):
            body.blocks[index] = ConstantBlock(block)
