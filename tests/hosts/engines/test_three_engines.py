"""One plugin file in PyTorch, JAX and ONNX Runtime, all in one process."""

import itertools
import subprocess
import sys
import textwrap

import numpy as np
import pytest

EPSILON, RATE, STEPS = 1e-5, 0.02, 12


@pytest.fixture(scope="module")
def plugin(root, stage, build_plugin):
    if not (stage / "lib/libopdock_onnxruntime.so").exists():
        pytest.skip("the library for ONNX Runtime is not built")
    return build_plugin(root / "samples/rms_norm/rms_norm.cc")


@pytest.fixture(scope="module")
def problem():
    """Inputs, targets, and the first parameters of rms_norm(x a, w) b."""
    random = np.random.default_rng(0)
    x, y, a, w, b = (random.normal(size=s) for s in [(16, 6), (16, 3), (6, 8), (8,), (8, 3)])
    return [array.astype(np.float32) for array in (x, y, a, w, b)]


def make_model(rms_norm, parameters):
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.w, self.b = (torch.nn.Parameter(torch.tensor(p)) for p in parameters)

        def forward(self, x):
            return rms_norm(x @ self.a, self.w, EPSILON) @ self.b

    return Model()


def train_in_pytorch(model, x, y):
    import torch

    optimiser, losses = torch.optim.SGD(model.parameters(), RATE), []
    for _ in range(STEPS):
        optimiser.zero_grad()
        loss = (model(torch.tensor(x)) - torch.tensor(y)).square().mean()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def train_in_jax(rms_norm, parameters, x, y):
    import jax

    def loss_of(a, w, b):
        return ((rms_norm(x @ a, w, EPSILON) @ b - y) ** 2).mean()

    step, losses = jax.jit(jax.value_and_grad(loss_of, (0, 1, 2))), []
    for _ in range(STEPS):
        loss, gradients = step(*parameters)
        parameters = [p - RATE * g for p, g in zip(parameters, gradients, strict=True)]
        losses.append(float(loss))
    return losses


def serve(program, **inputs):
    import onnxruntime

    import opdock.onnx

    options = opdock.onnx.register(onnxruntime.SessionOptions())
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    return session.run(None, inputs)


def test_one_file_trains_in_pytorch_and_jax_and_serves_in_onnx_runtime(
    plugin, problem, monkeypatch, tmp_path
):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    import jax
    import torch

    import opdock.jax
    import opdock.torch

    opdock.load(plugin)
    x, y, *parameters = problem

    def pytorchs_own(x, w, epsilon):
        return torch.nn.functional.rms_norm(x, w.shape, w, epsilon)

    def jaxs_own(x, w, epsilon):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + epsilon) * w

    reference = make_model(pytorchs_own, parameters)
    expected = train_in_pytorch(reference, x, y)
    assert expected[-1] < expected[0] / 2
    eager, traced = (make_model(torch.ops.sample.rms_norm, parameters) for _ in range(2))
    # Inductor would spend most of a minute probing for vector instructions.
    options = {"cpp.vec_isa_ok": False, "compile_threads": 1}
    for model in (eager, torch.compile(traced, fullgraph=True, dynamic=True, options=options)):
        np.testing.assert_allclose(train_in_pytorch(model, x, y), expected, rtol=1e-4)
    np.testing.assert_allclose(
        train_in_jax(opdock.jax.ops.sample.rms_norm, parameters, x, y),
        train_in_jax(jaxs_own, parameters, x, y),
        rtol=1e-4,
    )

    program = torch.onnx.export(
        traced.eval(), (torch.tensor(x),), dynamic_shapes=[{0: "batch"}], verbose=False
    )
    nodes = [(node.domain, node.op_type) for node in program.model_proto.graph.node]
    assert ("ai.opdock", "sample.rms_norm") in nodes
    for batch in (x, x[:5]):
        wanted = reference(torch.tensor(batch)).detach()
        np.testing.assert_allclose(serve(program, x=batch)[0], wanted, atol=1e-4)


@pytest.mark.usefixtures("plugin")
def test_each_kind_of_op_is_exported_from_pytorch_to_onnx_runtime():
    import torch

    import opdock.torch  # noqa: F401

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = torch.nn.Parameter(torch.randn(6))

        def forward(self, x):
            ops = torch.ops.opdock
            y = ops.layer_norm(ops.einsum([x, x, x], "ni,mi,mj->nj"), None, self.bias, 1e-7)
            y = ops.scale_(ops.add(y, ops.full([], 0.1, torch.float32)), 3, 1)
            left, right = ops.split(y, [2, -1], 1)
            flat = ops.reshape(ops.concat([right, left], -1), [-1])
            return flat, ops.cast(ops.sum(x), torch.float64)

    model, shapes = Model().eval(), [{0: "batch"}]
    program = torch.onnx.export(model, (torch.randn(3, 6),), dynamic_shapes=shapes, verbose=False)
    x = torch.randn(5, 6)
    found = tuple(map(torch.tensor, serve(program, x=x.numpy())))
    torch.testing.assert_close(found, model(x))


@pytest.mark.usefixtures("plugin")
def test_a_size_that_depends_on_data_is_exported_to_onnx_runtime():
    import torch

    import opdock.torch  # noqa: F401

    class Model(torch.nn.Module):
        def forward(self, x):
            indices = torch.ops.opdock.nonzero(x)
            kept = torch.ops.opdock.relu(x[indices[:, 0]])
            return indices, kept, x.new_ones(indices.shape[0]), torch.ops.opdock.nonzero(kept)

    model, shapes = Model().eval(), [{0: "batch"}]
    program = torch.onnx.export(model, (torch.randn(3, 2),), dynamic_shapes=shapes, verbose=False)
    for x in (torch.randn(5, 2).relu(), torch.zeros(4, 2), torch.eye(2), torch.eye(2)[:1]):
        found = tuple(map(torch.tensor, serve(program, x=x.numpy())))
        torch.testing.assert_close(found, model(x))


def test_the_engines_may_be_imported_in_any_order(plugin):
    """Each order gets a new process, and loads the plugin at another point of it."""
    script = """
        import sys
        import numpy as np
        import opdock

        assert not {"torch", "jax", "onnxruntime"} & sys.modules.keys()
        x, w = np.float32([[3, -3]]), np.float32([1, 2])

        def pytorch():
            import opdock.torch, torch
            return lambda: torch.ops.sample.rms_norm(torch.tensor(x), torch.tensor(w), 0)

        def jax():
            import opdock.jax
            return lambda: opdock.jax.ops.sample.rms_norm(x, w, 0)

        def onnx():
            import opdock.onnx, onnxruntime
            from onnx import parser
            options = opdock.onnx.register(onnxruntime.SessionOptions())
            model = parser.parse_model('''
                <ir_version: 9, opset_import: ["" : 18, "ai.opdock" : 1]>
                graph (float[1, 2] x, float[2] w) => (float[1, 2] y) {
                    y = ai.opdock.placeholder <epsilon = 0.0> (x, w)
                }''')
            model.graph.node[0].op_type = "sample.rms_norm"
            session = lambda: onnxruntime.InferenceSession(model.SerializeToString(), options)
            return lambda: session().run(None, {"x": x, "w": w})[0]

        def load():
            opdock.load(sys.argv[1])

        calls = [globals()[step]() for step in sys.argv[2:]]
        print([np.asarray(call()).tolist() for call in calls if call])
    """
    for index, order in enumerate(itertools.permutations(["pytorch", "jax", "onnx"])):
        steps = [*order[: index % 4], "load", *order[index % 4 :]]
        command = [sys.executable, "-c", textwrap.dedent(script), plugin, *steps]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert (result.returncode, result.stdout) == (0, f"{[[[1.0, -2.0]]] * 3}\n"), result.stderr
