"""Backward passes that take less time or memory than autograd's own."""

import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def gains(conv: nn.Conv2d, x: Tensor) -> bool:
    """Only where it has been measured to."""
    return (
        x.device.type == "cpu"
        and torch.backends.cpu.get_cpu_capability() == "AVX2"
        and not torch.is_autocast_enabled("cpu")
        and conv.groups == 1
        and conv.dilation == (1, 1)
        and conv.in_channels >= 32
    )


class ConvByProducts(torch.autograd.Function):
    """A convolution whose weight gradient is a matrix product for each kernel position.

    oneDNN's own runs at a third to a half of the forward rate on channels-last fp32 with AVX2.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: tuple, padding: tuple
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride, ctx.padding = stride, padding
        return F.conv2d(x, weight, bias, stride, padding)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        to_x = to_weight = to_bias = None
        if ctx.needs_input_grad[0]:
            settings = ctx.stride, ctx.padding, (1, 1), False, (0, 0), 1, (True, False, False)
            to_x = torch.ops.aten.convolution_backward(gradient, x, weight, None, *settings)[0]
        outputs = gradient.permute(0, 2, 3, 1).flatten(0, 2)  # [pixels, out channels]
        if ctx.needs_input_grad[1]:
            (pad_y, pad_x), (step_y, step_x) = ctx.padding, ctx.stride
            height, width = gradient.shape[2:]
            x = x.permute(0, 2, 3, 1)
            x = F.pad(x, (0, 0, pad_x, pad_x, pad_y, pad_y)) if pad_x or pad_y else x
            taps = [
                outputs.T @ x[:, i::step_y, j::step_x][:, :height, :width].flatten(0, 2)
                for i, j in itertools.product(*map(range, weight.shape[2:]))
            ]
            to_weight = torch.stack(taps, 1).unflatten(1, weight.shape[2:]).permute(0, 3, 1, 2)
        if ctx.needs_input_grad[2]:
            to_bias = outputs.sum(0)
        return to_x, to_weight, to_bias, None, None


class CastTwice(torch.autograd.Function):
    """A linear layer in the type of `x`, which keeps no cast of its weights for the backward."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return F.linear(x, weight.to(x.dtype), bias.to(x.dtype))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        x, weight = ctx.saved_tensors
        rows = gradient.flatten(0, -2)
        return gradient @ weight.to(x.dtype), rows.T @ x.flatten(0, -2), rows.sum(0)
