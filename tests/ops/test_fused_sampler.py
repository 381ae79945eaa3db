"""The Triton sampler against the plain one: in Triton's interpreter, and on a GPU.

Triton reads TRITON_INTERPRET when it is imported, so the interpreter gets a process of its own:
this file, run as a script, which saves what the sampler gives for every case.
"""

import os
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close

from adamixer.errors import UserError
from adamixer.ops import SAMPLERS, FusedSampler


@dataclass
class Case:
    shape: tuple[int, ...] = (2, 3, 3, 5, 6)  # B, N, G, P, C
    sizes: tuple[tuple[int, int], ...] = ((7, 9), (4, 5))
    strides: tuple[int, ...] = (4, 8)
    dtype: torch.dtype = torch.float32
    layout: torch.memory_format = torch.contiguous_format
    compiled: bool = False


CASES = {
    # First, so that the kernels are imported while the compiler traces.
    "compiled": Case(dtype=torch.bfloat16, compiled=True),
    "odd_sizes": Case(),
    "four_levels": Case((2, 1, 4, 5, 64), ((8, 16), (4, 8), (2, 4), (1, 2)), (4, 8, 16, 32)),
    "one_of_each": Case((1, 40, 1, 1, 1), ((3, 1),), (6,)),
    "bf16": Case(dtype=torch.bfloat16, layout=torch.channels_last),
    "fp16": Case(dtype=torch.float16),
    "borders": Case((1, 23, 2, 19, 3)),
    "far_z": Case(),
    "wild": Case(),
}
BACKENDS = ["interpreter", pytest.param("cuda", marks=pytest.mark.cuda)]
NAN, INF = float("nan"), float("inf")
HUGE = [1e30, -1e30, 2.0**33, 2.0**34, -(2.0**33)]  # at stride 4, these end 32-bit integers


def inputs(name: str) -> tuple[Tensor, list[Tensor], Tensor]:
    """Points [B, N, G, P, 3], maps [B, G * C, H, W] and the values' gradient [B, N, G, P, C]."""
    case = CASES[name]
    batch, queries, groups, per_group, channels = case.shape
    generator = torch.Generator().manual_seed(0)
    normal = partial(torch.randn, generator=generator)
    maps = [
        normal(batch, groups * channels, *size).to(case.dtype, memory_format=case.layout)
        for size in case.sizes
    ]
    height, width = (side * case.strides[0] for side in case.sizes[0])
    # Up to 10 pixels past each edge: some corners are outside, and some whole points.
    points = torch.rand(3, batch, queries, groups, per_group, generator=generator).movedim(0, -1)
    points = points * torch.tensor([width + 20, height + 20, 7]) - torch.tensor([10, 10, 0])
    if name == "borders":  # every cell's centre and edges, on both levels
        points[..., 0] = torch.arange(queries).view(-1, 1, 1) * 2 - 4
        points[..., 1] = torch.arange(per_group) * 2 - 4
    elif name == "far_z":
        points[0, ..., 2], points[1, ..., 2] = -40, 40
    elif name == "wild":
        points[0, 0, 0, :, 0] = points[0, 0, 1, :, 1] = torch.tensor(HUGE)
        points[0, 1, :, 0].diagonal().fill_(NAN)
        points[0, 1, :, 1].diagonal().fill_(INF)
    return points, maps, normal(case.shape[::-1]).permute(4, 3, 2, 1, 0)


def evaluate(sampler: str, name: str, device: str = "cpu") -> list[Tensor]:
    """The values, the points' gradient, then each map's."""
    points, maps, d_values = inputs(name)
    leaves = [tensor.to(device).requires_grad_() for tensor in (points, *maps)]
    kind, strides = SAMPLERS[sampler], list(CASES[name].strides)

    def sample(points: Tensor, *maps: Tensor) -> Tensor:
        return kind(list(maps), strides)(points)

    if CASES[name].compiled and sampler == "fused":
        backend = "inductor" if device == "cuda" else "aot_eager"
        sample = torch.compile(sample, fullgraph=True, dynamic=True, backend=backend)
    values = sample(*leaves)
    gradients = torch.autograd.grad(values, leaves, d_values.to(device))
    return [tensor.detach().cpu() for tensor in (values, *gradients)]


@pytest.fixture(scope="module", params=BACKENDS)
def fused(request, tmp_path_factory) -> dict[str, list[Tensor]]:
    pytest.importorskip("triton")
    if request.param == "cuda":
        return {name: evaluate("fused", name, "cuda") for name in CASES}
    path = tmp_path_factory.mktemp("fused") / "results.pt"
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, __file__, path], env=environment, check=True)
    return torch.load(path)


@pytest.fixture
def kernels():
    module = pytest.importorskip("adamixer.ops.fused_kernels")
    if module.INTERPRETED:
        pytest.skip("TRITON_INTERPRET is set")
    return module


@pytest.mark.parametrize("name", [name for name in CASES if name != "wild"])
def test_values_match_the_plain_sampler(fused, name):
    assert_close(fused[name][0], evaluate("plain", name)[0], atol=2e-5, rtol=1e-5)


# On a border the slope in x and y has two right answers.
@pytest.mark.parametrize("name", [name for name in CASES if name not in ("wild", "borders")])
def test_gradients_match_the_plain_sampler(fused, name):
    for actual, expected in zip(fused[name][1:], evaluate("plain", name)[1:], strict=True):
        assert expected.any() or name == "far_z"
        rtol = max(1e-4, torch.finfo(expected.dtype).eps)
        assert_close(actual, expected, atol=2e-5, rtol=rtol)


def test_huge_points_read_zeros_and_nan_reaches_only_its_own_values(fused):
    expected = evaluate("plain", "odd_sizes")[0]  # the same inputs, before some were spoilt
    expected[0, 0, :2] = 0
    expected[0, 1, :, :2] = NAN
    assert_close(fused["wild"][0], expected, atol=2e-5, rtol=1e-5, equal_nan=True)
    assert not fused["wild"][1][0, 0, :2].any()


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_kernels_compile_once_for_all_sizes(kernels, capability, dtype, monkeypatch, tmp_path):
    """The operators' own launches, stopped before the GPU: a driver only names the target."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    target = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",  # the key of Triton's cache in memory
        get_current_stream=lambda device: None,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    monkeypatch.setattr(driver, "_active", target)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    binaries = []

    def compile_only(run, *args, warmup, **kwargs):
        binaries.append(run(*args, warmup=True, **kwargs))

    for kernel in (kernels.forward_kernel, kernels.backward_kernel):
        monkeypatch.setattr(kernel, "run", partial(compile_only, kernel.run))

    strides = [4, 8, 16, 32]
    for batch, queries, height, width in [(1, 1, 32, 512), (2, 7, 96, 160)]:
        points = torch.zeros(batch, queries, 4, 32, 3)
        levels = [torch.zeros(batch, height // s, width // s, 256, dtype=dtype) for s in strides]
        kernels.sample_backward(kernels.sample(points, levels, strides), points, levels, strides)

    assert [binary.name for binary in binaries] == ["forward_kernel", "backward_kernel"] * 2
    for first, second in zip(binaries[:2], binaries[2:]):
        assert first is second
        assert first.asm["cubin"].startswith(b"\x7fELF")
        assert f".target sm_{capability}" in first.asm["ptx"]
        assert "ld.global.v4" in first.asm["ptx"]  # channels are read 16 bytes at a time


@pytest.mark.parametrize(
    ("shape", "strides"),
    [((2, 4, 4, 6), [4]), ((3, 4, 4, 7), [4]), ((3, 4, 4, 6), [4, 8])],
    ids=["batch", "groups", "strides"],
)
def test_sizes_that_do_not_fit_never_reach_the_kernel(kernels, shape, strides):
    with pytest.raises(ValueError, match="do not fit"):
        kernels.sample(torch.zeros(3, 1, 2, 1, 3), [torch.zeros(shape)], strides)


def test_a_cpu_is_refused_with_the_way_out(kernels):
    with pytest.raises(UserError, match=r"CUDA GPU.*'gathered'"):
        FusedSampler([torch.zeros(1, 4, 2, 2)], [4])


def test_missing_triton_is_reported_with_the_way_out(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "adamixer.ops.fused_kernels", raising=False)
    with pytest.raises(UserError, match="pip install triton"):
        FusedSampler([torch.zeros(1, 4, 2, 2)], [4])


if __name__ == "__main__":
    assert "adamixer.ops.fused_kernels" not in sys.modules, "the kernels load on first use"
    torch.save({name: evaluate("fused", name) for name in CASES}, sys.argv[1])
