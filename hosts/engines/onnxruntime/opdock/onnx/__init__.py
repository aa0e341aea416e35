"""opdock's ops and kernels in ONNX Runtime, and single ONNX nodes run by opdock.

Importing this module imports neither onnx nor onnxruntime.
"""

from opdock.onnx._nodes import infer_node, run_node
from opdock.onnx._register import register, require_recent_release
from opdock.onnx._substitute import report, substitute

__all__ = ["infer_node", "register", "report", "run_node", "substitute"]

require_recent_release()
