"""Speed, applied from outside: twins of a readable model that share its parameters."""

from .memory import reuse_freed_memory
from .twins import constant_backbone, for_inference, for_training

__all__ = ["constant_backbone", "for_inference", "for_training", "reuse_freed_memory"]
