"""usage: beside_engine.py NAME...

Imports each of `opdock` and the engines in the given order, and computes with it at once. Then
computes with all of them again, and with the adapters. It fails unless the cpu plugin serves.
"""

import importlib
import sys
import warnings

import numpy as np

X = np.arange(256 * 256, dtype=np.float32).reshape(256, 256) % 7
PRODUCT = X @ X


def in_opdock(opdock):
    with warnings.catch_warnings(action="error"), opdock.profile() as profile:
        product = opdock.ops.matmul(X, X)
        np.testing.assert_allclose(opdock.ops.softmax(X, -1).sum(-1), 1, rtol=1e-5)
    table = profile.table()
    assert "highway" in table, table
    assert "standard" not in table, table
    return product


def in_onnxruntime(onnxruntime, options=None, domain="", name="MatMul", inputs="x, x"):
    from onnx.parser import parse_model

    model = parse_model(f"""<ir_version: 9, opset_import: ["{domain}": {1 if domain else 18}]>
        square (float[256, 256] x) => (float[256, 256] y) {{ y = {name}({inputs}) }}""")
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": X})[0]


NATIVE = {
    "opdock": in_opdock,
    "torch": lambda torch: torch.tensor(X) @ torch.tensor(X),
    "jax": lambda jax: jax.numpy.matmul(X, X),
    "onnxruntime": in_onnxruntime,
    "paddle": lambda paddle: paddle.to_tensor(X) @ paddle.to_tensor(X),
}
ADAPTED = {
    "torch": lambda torch, _: torch.ops.opdock.matmul(torch.tensor(X), torch.tensor(X)),
    "jax": lambda jax, adapter: jax.jit(adapter.ops.matmul)(X, X),
    "onnxruntime": lambda onnxruntime, adapter: in_onnxruntime(
        onnxruntime, adapter.register(onnxruntime.SessionOptions()), "ai.opdock", "ai.opdock.matmul"
    ),
    "paddle": lambda paddle, adapter: adapter.ops.matmul(paddle.to_tensor(X), paddle.to_tensor(X)),
}

for name in sys.argv[1:] * 2:
    np.testing.assert_array_equal(NATIVE[name](importlib.import_module(name)), PRODUCT)
for name in ADAPTED.keys() & sys.argv[1:]:
    adapter = importlib.import_module("opdock." + name.removesuffix("runtime"))
    np.testing.assert_array_equal(ADAPTED[name](sys.modules[name], adapter), PRODUCT)
