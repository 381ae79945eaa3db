"""3D sampling: a plain form to read, and a faster one that is tested against it."""

from .gathered import GatheredSampler
from .plain import PlainSampler, Sampler

SAMPLERS: dict[str, type[Sampler]] = {"gathered": GatheredSampler, "plain": PlainSampler}

__all__ = ["SAMPLERS", "GatheredSampler", "PlainSampler", "Sampler"]
