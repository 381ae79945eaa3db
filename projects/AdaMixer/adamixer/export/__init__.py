"""ONNX export. It needs the optional packages of `adamixer[export]`."""

from .model import checked_shapes, onnx_model

__all__ = ["checked_shapes", "onnx_model"]
