"""opdock and ONNX. Importing this imports neither onnx nor onnxruntime."""

from opdock.onnx._nodes import infer_node, run_node
from opdock.onnx._register import register

__all__ = ["infer_node", "register", "run_node"]
