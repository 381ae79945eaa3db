import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from adamixer.ops import GatheredSampler, PlainSampler

STRIDES = [4, 8, 16, 32]


def naive(maps, point, image, group, channels):
    x, y, z = point.tolist()
    weights = [math.exp(-((z - math.log2(stride)) ** 2) / 2) for stride in STRIDES]
    value = torch.zeros(channels, dtype=torch.float64)
    for level, stride, weight in zip(maps, STRIDES, weights):
        for row in range(level.shape[2]):
            for column in range(level.shape[3]):
                near_x = max(0, 1 - abs(x / stride - column - 0.5))
                near_y = max(0, 1 - abs(y / stride - row - 0.5))
                cell = level[image, group * channels : (group + 1) * channels, row, column]
                value += weight / sum(weights) * near_x * near_y * cell
    return value


def scene(batch, groups, channels, height, width, dtype=torch.float64):
    shapes = [(batch, groups * channels, -(-height // s), -(-width // s)) for s in STRIDES]
    maps = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    span = torch.tensor([width + 80, height + 80, 8])
    points = torch.rand(batch, 2, groups, 3, 3, dtype=dtype) * span - torch.tensor([40, 40, 1])
    return maps, points.requires_grad_()


def test_the_plain_form_against_a_loop():
    maps, points = scene(2, 2, 3, 64, 96)
    values = PlainSampler(maps, STRIDES)(points)
    assert values.abs().max() > 0.1
    for index in torch.cartesian_prod(*map(torch.arange, points.shape[:4])).tolist():
        expected = naive(maps, points[tuple(index)], index[0], index[2], 3)
        torch.testing.assert_close(values[tuple(index)], expected)


@given(*[st.integers(1, 3)] * 3, *[st.integers(1, 100)] * 2, st.integers(0, 2**31))
def test_gathered_values_and_gradients(batch, groups, channels, height, width, seed):
    torch.manual_seed(seed)
    maps, points = scene(batch, groups, channels, height, width)
    upstream = torch.randn(2, batch, 2, groups, 3, channels, dtype=torch.float64)
    results = []
    for form in (PlainSampler, GatheredSampler):
        sample = form(maps, STRIDES)
        values = torch.stack([sample(points), sample(points * 0.9)])  # as two stages would
        results.append([values, *torch.autograd.grad(values, [points, *maps], upstream)])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("form", [PlainSampler, GatheredSampler])
def test_half_precision_maps_do_not_move_the_points(form):
    maps, points = scene(1, 2, 4, 800, 1200, torch.float32)
    halves = [level.bfloat16() for level in maps]
    with torch.autocast("cpu", torch.bfloat16):
        values = form(halves, STRIDES)(points)
    expected = PlainSampler([level.float() for level in halves], STRIDES)(points)
    torch.testing.assert_close(values, expected, atol=1e-3, rtol=0)


def test_wild_points_read_zero_or_nan():
    maps, _ = scene(1, 1, 2, 32, 32, torch.float32)
    points = torch.tensor([[1e30, 5, 3], [5, -1e30, 3], [math.nan, 5, 3]]).view(1, 1, 1, 3, 3)
    values = GatheredSampler(maps, STRIDES)(points)[0, 0, 0]
    assert not values[:2].any() and values[2].isnan().all()
