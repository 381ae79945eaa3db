"""3D sampling: a plain form to read, and other forms that are tested against it."""

from .fused import FusedSampler
from .gathered import GatheredSampler
from .plain import PlainSampler, Sampler

SAMPLERS: dict[str, type[Sampler]] = {
    "fused": FusedSampler,
    "gathered": GatheredSampler,
    "plain": PlainSampler,
}

__all__ = ["SAMPLERS", "FusedSampler", "GatheredSampler", "PlainSampler", "Sampler"]
