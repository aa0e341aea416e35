"""opdock and ONNX. Importing this imports neither onnx nor onnxruntime."""

from opdock.onnx._register import register

__all__ = ["register"]
