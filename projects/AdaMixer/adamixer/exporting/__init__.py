"""ONNX export. It needs the optional packages of `adamixer[export]`."""
