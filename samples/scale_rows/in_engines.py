"""demo.scale_rows in NumPy, PyTorch, JAX and ONNX Runtime. Its plugin must be in a directory."""

import tempfile

import jax
import numpy as np
import onnxruntime
import torch

import opdock.jax
import opdock.onnx
import opdock.torch

x, w = np.ones((4, 6), np.float32), np.arange(6, dtype=np.float32)


class Model(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.w = torch.nn.Parameter(torch.from_numpy(w))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = torch.ops.demo.scale_rows(x, self.w, bias=1.0)
        return y


model, tx = Model().eval(), torch.from_numpy(x)
folder = tempfile.TemporaryDirectory()
path = f"{folder.name}/model.onnx"

y = opdock.ops.demo.scale_rows(x, w, bias=1.0)  # NumPy, or any DLPack array

torch.ops.demo.scale_rows(tx, model.w).sum().backward()  # also compile, export and DTensor
w_grad = jax.jit(jax.grad(lambda w: opdock.jax.ops.demo.scale_rows(x, w).sum()))(w)

torch.onnx.export(model, (tx,), path, verbose=False)  # a model that calls the op
session = onnxruntime.InferenceSession(path, opdock.onnx.register(onnxruntime.SessionOptions()))

print("NumPy", y[0])
print("PyTorch", np.asarray(model.w.grad))
print("JAX", w_grad)
print("ONNX Runtime", session.run(None, {"x": x})[0][0])
folder.cleanup()
