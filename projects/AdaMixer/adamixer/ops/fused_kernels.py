# mypy: allow-untyped-defs
"""The Triton kernels of `FusedSampler`, and the PyTorch operators that launch them.

A program takes a block of points with all C channels of each. The levels are [B, H, W, G * C], so a
corner is C consecutive numbers. Levels arrive as tuples, and the loops over them are unrolled.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import plain

INTERPRETED: bool = triton.knobs.runtime.interpret
TAU_Z = tl.constexpr(plain.TAU_Z)
TILE = 1024  # points x channels in a program: 8 for each thread of 4 warps. Not tuned.


@triton.jit
def _level_weight(z, stride, strides):
    """Eq. 6 for the level of this stride. [points] -> [points]."""
    # Shift by the nearest level, or a z far from every level would give 0 / 0.
    distance = z - tl.log2(stride)
    nearest = distance * distance
    for level in tl.static_range(len(strides)):
        other = z - tl.log2(strides[level])
        nearest = tl.minimum(nearest, other * other)
    total = tl.zeros_like(z)
    for level in tl.static_range(len(strides)):
        other = z - tl.log2(strides[level])
        total += tl.exp((nearest - other * other) / TAU_Z)
    return tl.exp((nearest - distance * distance) / TAU_Z) / total


@triton.jit
def _neighbour(pixel, stride, extent, SIDE: tl.constexpr):
    """The cell before (SIDE 0) or after (1) a position, its weight, and whether it is in the map.

    [points] -> three of [points].
    """
    position = pixel / stride - 0.5  # cell centres lie at half-integers
    low = tl.floor(position)
    weight = position - low if SIDE else 1 - (position - low)
    # Compared as floats, so NaN and huge values never become an address. NaN stays in the weight.
    inside = (low + SIDE >= 0) & (low + SIDE < extent)
    return tl.where(inside, low + SIDE, 0).to(tl.int32), weight, inside


@triton.jit
def _corner(x, y, image, stride, height, width, CORNER: tl.constexpr):
    """One of four corners: its cell in [B * H * W], its x and y weights, and whether it exists."""
    column, x_weight, x_inside = _neighbour(x, stride, width, CORNER % 2)
    row, y_weight, y_inside = _neighbour(y, stride, height, CORNER // 2)
    cell = (image * tl.cast(height, tl.int64) + row) * tl.cast(width, tl.int64) + column
    return cell, x_weight, y_weight, x_inside & y_inside


@triton.jit
def _block(points, count, per_image, G, P, C, BLOCK: tl.constexpr, BLOCK_C: tl.constexpr):
    """This program's points [BLOCK], and its channels [BLOCK, BLOCK_C] in the levels and values."""
    point = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(points + 3 * point, point < count, 0.0)
    y = tl.load(points + 3 * point + 1, point < count, 0.0)
    z = tl.load(points + 3 * point + 2, point < count, 0.0)
    channel = tl.arange(0, BLOCK_C)[None, :]
    in_cell = (point // P % G)[:, None] * C + channel
    in_values = point[:, None] * C + channel
    live = (point < count)[:, None] & (channel < C)
    return point, point // per_image, x, y, z, in_cell, in_values, live


@triton.jit(do_not_specialize=["count", "per_image"])
def forward_kernel(
    values, points, levels, strides, heights, widths, count, per_image,
    G: tl.constexpr, P: tl.constexpr, C: tl.constexpr, BLOCK: tl.constexpr, BLOCK_C: tl.constexpr,
):  # fmt: skip
    _, image, x, y, z, in_cell, in_values, live = _block(
        points, count, per_image, G, P, C, BLOCK, BLOCK_C
    )
    total = tl.zeros((BLOCK, BLOCK_C), tl.float32)
    for level in tl.static_range(len(levels)):
        z_weight = _level_weight(z, strides[level], strides)
        for corner in tl.static_range(4):
            cell, x_weight, y_weight, inside = _corner(
                x, y, image, strides[level], heights[level], widths[level], corner
            )
            offset = cell[:, None] * (G * C) + in_cell
            feature = tl.load(levels[level] + offset, live & inside[:, None], 0.0).to(tl.float32)
            total += feature * (x_weight * y_weight * z_weight)[:, None]
    tl.store(values + in_values, total, live)


@triton.jit(do_not_specialize=["count", "per_image"])
def backward_kernel(
    d_values, d_points, d_levels, points, levels, strides, heights, widths, count, per_image,
    G: tl.constexpr, P: tl.constexpr, C: tl.constexpr, BLOCK: tl.constexpr, BLOCK_C: tl.constexpr,
):  # fmt: skip
    point, image, x, y, z, in_cell, in_values, live = _block(
        points, count, per_image, G, P, C, BLOCK, BLOCK_C
    )
    d_value = tl.load(d_values + in_values, live, 0.0)
    # Eq. 6 gives d weight / dz = weight * (the level's z - the levels' weighted mean z) * 2 / tau.
    mean_z = tl.zeros_like(z)
    for level in tl.static_range(len(levels)):
        mean_z += _level_weight(z, strides[level], strides) * tl.log2(strides[level])

    dx, dy, dz = tl.zeros_like(x), tl.zeros_like(y), tl.zeros_like(z)
    for level in tl.static_range(len(levels)):
        stride = strides[level]
        z_weight = _level_weight(z, stride, strides)
        for corner in tl.static_range(4):
            cell, x_weight, y_weight, inside = _corner(
                x, y, image, stride, heights[level], widths[level], corner
            )
            offset = cell[:, None] * (G * C) + in_cell
            mask = live & inside[:, None]
            d_feature = d_value * (x_weight * y_weight * z_weight)[:, None]
            tl.atomic_add(d_levels[level] + offset, d_feature, mask, sem="relaxed")

            feature = tl.load(levels[level] + offset, mask, 0.0).to(tl.float32)
            pull = tl.sum(feature * d_value, 1) * z_weight
            dx += pull * y_weight * (2 * (corner % 2) - 1) / stride
            dy += pull * x_weight * (2 * (corner // 2) - 1) / stride
            dz += pull * x_weight * y_weight * (tl.log2(stride) - mean_z) * (2 / TAU_Z)
    tl.store(d_points + 3 * point, dx, point < count)
    tl.store(d_points + 3 * point + 1, dy, point < count)
    tl.store(d_points + 3 * point + 2, dz, point < count)


def _launch(
    kernel: Any, own: tuple, points: Tensor, levels: list[Tensor], strides: list[int]
) -> None:
    """Run either kernel: its `own` arguments come first, and the rest are common to both."""
    batch, queries, groups, per_group, _ = points.shape
    channels = levels[0].shape[-1] // groups
    # The kernels trust these sizes with their addresses.
    if len(levels) != len(strides) or any(
        (len(level), level.shape[-1]) != (batch, groups * channels) for level in levels
    ):
        raise ValueError(
            f"Points {tuple(points.shape)} and strides {strides} do not fit levels "
            f"[B, H, W, G * C] of {[tuple(level.shape) for level in levels]}."
        )
    per_image = queries * groups * per_group
    block_c = triton.next_power_of_2(channels)
    block = max(TILE // block_c, 1)
    with torch.cuda.device_of(points):
        kernel[(triton.cdiv(batch * per_image, block),)](
            *own,
            points.contiguous(),
            tuple(level.contiguous() for level in levels),
            # Floats, because Triton compiles again when an integer in a tuple turns 1 or a
            # multiple of 16, even under `do_not_specialize`.
            tuple(float(stride) for stride in strides),
            tuple(float(level.shape[1]) for level in levels),
            tuple(float(level.shape[2]) for level in levels),
            batch * per_image,
            per_image,
            G=groups,
            P=per_group,
            C=channels,
            BLOCK=block,
            BLOCK_C=block_c,
        )


def _new_values(points: Tensor, levels: list[Tensor], strides: list[int]) -> Tensor:
    return points.new_empty(*points.shape[:-1], levels[0].shape[-1] // points.shape[2])


def _new_gradients(
    d_values: Tensor, points: Tensor, levels: list[Tensor], strides: list[int]
) -> list[Tensor]:
    # All fp32, since many points add to one cell. Autograd casts each sum to its map's type.
    return [points.new_zeros(tensor.shape) for tensor in (points, *levels)]


@torch.library.custom_op("adamixer::sample", mutates_args=())
def sample(points: Tensor, levels: list[Tensor], strides: list[int]) -> Tensor:
    """fp32 points [B, N, G, P, 3] and levels [B, H, W, G * C] -> fp32 values [B, N, G, P, C]."""
    values = _new_values(points, levels, strides)
    _launch(forward_kernel, (values,), points, levels, strides)
    return values


@torch.library.custom_op("adamixer::sample_backward", mutates_args=())
def sample_backward(
    d_values: Tensor, points: Tensor, levels: list[Tensor], strides: list[int]
) -> list[Tensor]:
    """The gradient of the values [B, N, G, P, C] -> those of the points and of each level."""
    d_points, *d_levels = _new_gradients(d_values, points, levels, strides)
    own = (d_values.contiguous(), d_points, tuple(d_levels))
    _launch(backward_kernel, own, points, levels, strides)
    return [d_points, *d_levels]


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    points, levels, ctx.strides = inputs
    ctx.save_for_backward(points, *levels)


def _backward(ctx: Any, d_values: Tensor) -> tuple[Tensor, list[Tensor], None]:
    points, *levels = ctx.saved_tensors
    d_points, *d_levels = sample_backward(d_values, points, levels, ctx.strides)
    return d_points, d_levels, None


sample.register_fake(_new_values)
sample_backward.register_fake(_new_gradients)
sample.register_autograd(_backward, setup_context=_save)
