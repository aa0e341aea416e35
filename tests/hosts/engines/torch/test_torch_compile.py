"""Fake tensors, torch.compile and torch.export."""

import io
import os
import shutil

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close


class Block(torch.nn.Module):
    def __init__(self, is_ours):
        super().__init__()
        torch.manual_seed(1)
        self.a, self.b, self.w = (
            torch.nn.Parameter(torch.randn(shape)) for shape in [(6, 4), (4, 6), (6,)]
        )
        self.is_ours = is_ours

    def forward(self, x):
        if not self.is_ours:
            y = F.layer_norm(x @ self.a @ self.b, [6], self.w)
            y = torch.cat([y, x]).repeat(2, 1).relu() * 2
            return y[:, 2:].reshape(-1).softmax(0)
        o = torch.ops.opdock
        y = o.layer_norm(o.einsum([x, self.a, self.b], "ni,ij,jk->nk"), self.w)
        y = o.scale_(o.relu_(o.tile(o.concat([y, x]), [2, 1])), 2)
        return o.softmax(o.reshape(o.split(y, [2, -1], 1)[1], [-1]), 0)


def value_and_gradients(model, x):
    y = model(x)
    return y, torch.autograd.grad(y.square().sum(), list(model.parameters()))


def test_one_graph_serves_every_batch_size(ops):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(Block(True), backend=counter, fullgraph=True, dynamic=True)
    for batch in (3, 5, 16):
        x = torch.randn(batch, 6)
        expected = value_and_gradients(Block(False), x)
        assert_close(value_and_gradients(compiled, x), expected, atol=1e-4, rtol=1e-3)
    assert counter.frame_count == 1


def test_an_integer_that_only_kernels_read_stays_symbolic(ops):
    counter = CompileCounterWithBackend("aot_eager")

    @torch.compile(backend=counter, fullgraph=True)
    def function(x, seed):
        return ops.opdock.scale(ops.extra.seeded(x, seed, [seed + 1]), seed)

    x = torch.randn(3, requires_grad=True)
    for seed in range(2, 14):
        y, factor = function(x, seed), (2 * seed + 1.0) * seed
        assert_close(y, x * factor)
        assert_close(torch.autograd.grad(y.sum(), x)[0], torch.full((3,), factor))
    assert counter.frame_count == 2


def test_an_integer_that_decides_shapes_is_guarded(ops):
    @torch.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    def function(x, n):
        return ops.opdock.tile(x, [n]).shape, len(ops.opdock.split_with_num(x, n, 0))

    assert [function(torch.ones(12), n) for n in (2, 3, 4)] == [((12 * n,), n) for n in (2, 3, 4)]


def test_an_exported_program_is_saved_and_keeps_its_batch_symbolic(ops):
    shapes = [{0: torch.export.Dim("batch")}]
    program = torch.export.export(Block(True), (torch.randn(3, 6),), dynamic_shapes=shapes)
    assert ops.opdock.layer_norm.default in [node.target for node in program.graph.nodes]
    file = io.BytesIO()
    torch.export.save(program.run_decompositions(), file)
    x = torch.randn(7, 6)
    assert_close(torch.export.load(file).module()(x), Block(False)(x), atol=1e-4, rtol=1e-3)


def test_a_size_that_depends_on_data_is_a_new_symbol(ops):
    counter = CompileCounterWithBackend("aot_eager")

    @torch.compile(backend=counter, fullgraph=True, dynamic=True)
    def doubled(x):
        found = ops.tour.positives(x)
        return ops.opdock.concat([found, ops.opdock.add(found, found)])

    for x in (torch.tensor([1.0, -1, 2]), -torch.ones(5)):
        assert_close(doubled(x), torch.cat([x[x > 0], 2 * x[x > 0]]))
    assert counter.frame_count == 1


def test_a_compiled_write_reaches_the_callers_tensor(ops):
    def step(parameter, grad):
        ops.opdock.sgd_(parameter[1:], torch.tensor(0.5), grad)

    parameter = torch.ones(3)
    torch.compile(step, backend="aot_eager", fullgraph=True)(parameter, torch.ones(2))
    assert parameter.tolist() == [1, 0.5, 0.5]


def test_meta_tensors_get_shapes_and_opdocks_errors(ops):
    x = torch.empty(2, 3, device="meta")
    y = ops.opdock.greater_than(x, torch.tensor(1))
    assert (y.shape, y.dtype, y.device) == (x.shape, torch.bool, x.device)
    with pytest.raises(RuntimeError, match=r"^matmul: "):
        ops.opdock.matmul(x, x)


def test_fake_cuda_tensors_stay_on_their_device(ops):
    with torch._subclasses.FakeTensorMode():
        x = ops.opdock.full([2], 1, None, torch.device("cuda:0"))
        assert ops.opdock.add(torch.tensor(1.0), x).device == x.device == torch.device("cuda:0")


def test_the_cache_on_disk_serves_no_backward_of_an_older_plugin(here, run_script, tmp_path):
    script = """
        import sys, torch, opdock.torch
        from torch._dynamo.utils import counters
        opdock.load(sys.argv[1])
        compiled = torch.compile(lambda x: torch.ops.evolving.which(x), fullgraph=True)

        def run():
            x = torch.ones(1, requires_grad=True)
            y = compiled(x)
            y.backward(y.detach())
            print(y.item(), x.grad.item(), counters["aot_autograd"]["autograd_cache_hit"])

        run()
        torch.compiler.reset()
        run()
        torch.compiler.reset()
        __import__("os").replace(sys.argv[2], sys.argv[1])
        opdock.reload()
        run()
    """
    files = [shutil.copy(here / f"torch_test_version{n}.so", tmp_path) for n in (1, 2)]
    # With no vector instructions to probe for, and no kernel of its own, Inductor compiles no C++.
    environment = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "ATEN_CPU_CAPABILITY": "default"}
    environment |= {"TORCHINDUCTOR_COMPILE_THREADS": "1", "TORCHINDUCTOR_VEC_ISA_OK": "0"}
    printed = run_script(script, *files, env=os.environ | environment)
    assert printed.splitlines() == ["1.0 10.0 0", "1.0 10.0 1", "2.0 20.0 1"]
