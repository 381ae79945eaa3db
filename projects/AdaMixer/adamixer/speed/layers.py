"""Faster equals of a convolution with what follows it, and of a linear layer."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import gradients

onednn = torch.ops.mkldnn

LARGEST_COPIED = 2**22  # in training, a cast copy of a larger matrix costs too much memory


def _runs_on_onednn(weight: Tensor) -> bool:
    if weight.device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    if weight.dtype == torch.bfloat16:
        return onednn._is_mkldnn_bf16_supported()
    if weight.dtype == torch.float16:
        return onednn._is_mkldnn_fp16_supported()
    return weight.dtype == torch.float32


def _autocast_dtype(weight: Tensor) -> torch.dtype:
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


class Packed(nn.Module):
    """A layer that casts and packs its weights once for each device and precision."""

    packed: tuple[tuple, Any] | None = None

    def pack(self, x: Tensor) -> Any:
        raise NotImplementedError

    def constants(self, x: Tensor, weight: Tensor) -> Any:
        key = weight.device, _autocast_dtype(weight)
        if self.packed is None or self.packed[0] != key:
            with torch.no_grad():
                self.packed = key, self.pack(x)
        return self.packed[1]

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "packed": None}  # oneDNN's layouts cannot be copied


class FusedConv(Packed):
    """`relu(norm(conv(x)) + shortcut)` as one convolution, for a norm with frozen statistics.

    The norm's scale and bias still train through the folded weights. A `constant` layer needs no
    gradients, so it folds, casts and packs once, on first use.
    """

    def __init__(
        self, conv: nn.Conv2d, norm: nn.BatchNorm2d | None, relu: bool, constant: bool
    ) -> None:
        super().__init__()
        self.conv, self.norm, self.relu, self.constant = conv, norm, relu, constant
        self.geometry = conv.padding, conv.stride, conv.dilation, conv.groups

    def folded(self) -> tuple[Tensor, Tensor | None]:
        conv, norm = self.conv, self.norm
        if norm is None:
            return conv.weight, conv.bias
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        mean = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
        return conv.weight * scale.view(-1, 1, 1, 1), norm.bias - mean * scale

    def pack(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        weight, bias = self.folded()
        weight = weight.to(_autocast_dtype(weight))
        bias = None if bias is None else bias.to(weight.dtype)
        if _runs_on_onednn(weight):
            # Without a shape it packs for NCHW, and packs again at every call. Any shape will do.
            weight = onednn._reorder_convolution_weight(weight, *self.geometry, x.shape)
        return weight, bias

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """The result may be written over `shortcut`."""
        weight, bias = self.constants(x, self.conv.weight) if self.constant else self.folded()
        if weight.is_mkldnn:
            x = x.to(weight.dtype).contiguous(memory_format=torch.channels_last)
            conv = x, weight, bias, *self.geometry
            after: tuple = "relu" if self.relu else "none", [], None
            if shortcut is None:
                return onednn._convolution_pointwise(*conv, *after)
            shortcut = shortcut.to(x.dtype).contiguous(memory_format=torch.channels_last)
            return onednn._convolution_pointwise_.binary(shortcut, *conv, "add", 1.0, *after)
        if weight.requires_grad and gradients.gains(self.conv, x):
            y = gradients.ConvByProducts.apply(x, weight, bias, self.conv.stride, self.conv.padding)
        else:
            y = F.conv2d(x, weight, bias, self.conv.stride, self.conv.padding, *self.geometry[2:])
        if shortcut is not None:
            y += shortcut
        return y.relu_() if self.relu else y


class ConstantLinear(Packed):
    """A linear layer for inference: cast once, and on a CPU run by oneDNN in place of BLAS.

    Its outputs are multiplied by `scale`, or go through a GELU, at no further cost.
    """

    def __init__(self, linear: nn.Linear, scale: Tensor | None = None, gelu: bool = False) -> None:
        super().__init__()
        self.linear, self.scale, self.gelu = linear, scale, gelu

    def pack(self, x: Tensor) -> tuple[Tensor, Tensor | None, bool]:
        weight: Tensor = self.linear.weight.detach()
        bias: Tensor | None = self.linear.bias
        if self.scale is not None:
            weight, bias = weight * self.scale[:, None], None if bias is None else bias * self.scale
        dtype = _autocast_dtype(weight)
        weight = weight.to(dtype)
        fast = _runs_on_onednn(weight)
        if fast:
            weight = onednn._reorder_linear_weight(weight, None)
        return weight, None if bias is None else bias.detach().to(dtype), fast

    def forward(self, x: Tensor) -> Tensor:
        weight, bias, fast = self.constants(x, self.linear.weight)
        if fast:
            after: tuple = ("gelu", [], "none") if self.gelu else ("none", [], None)
            return onednn._linear_pointwise(x.to(weight.dtype), weight, bias, *after)
        y = F.linear(x, weight, bias)
        return F.gelu(y) if self.gelu else y


class LeanLinear(nn.Module):
    """A linear layer for training. Autocast would hold a copy of its weights through the step."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = linear

    @staticmethod
    def fits(linear: nn.Linear) -> bool:
        large = linear.weight.numel() > LARGEST_COPIED
        return large and linear.weight.requires_grad and linear.bias is not None

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.linear.weight, self.linear.bias
        return gradients.CastTwice.apply(x.to(_autocast_dtype(weight)), weight, bias)
