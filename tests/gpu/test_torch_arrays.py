"""PyTorch's tensors, streams and graphs in plain calls of opdock.ops."""

import numpy as np
import pytest

import opdock


@pytest.fixture(scope="module")
def torch(runtime):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch finds no GPU")
    return torch


def layer(ops, x, weight):
    return ops.softmax(ops.gelu(ops.add(ops.matmul(x, weight), 0.5)), -1)


def expected_layer(torch, x, weight):
    return torch.nn.functional.gelu(x.double() @ weight.double() + 0.5).softmax(-1).to(x.dtype)


def test_a_call_runs_where_its_tensors_are(torch):
    x = torch.randn(64, 512, device="cuda")
    y = opdock.ops.gelu(x)  # a torch.Tensor, queued on PyTorch's current stream

    t = opdock.Tensor(np.zeros(3)).to("cuda:0")  # without PyTorch
    ones = opdock.ops.add(t, 1.0).to("cpu").numpy()

    torch.testing.assert_close(y, torch.nn.functional.gelu(x))
    assert ones.tolist() == [1, 1, 1]


def test_calls_follow_the_current_stream(torch, ops):
    x, weight = torch.randn(2, 64, 64, device="cuda")
    layer(ops, x, weight)  # a kernel's first launch may wait for the GPU
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x.neg_()
        result = layer(ops, x, weight)
        torch.testing.assert_close(result, expected_layer(torch, x, weight))


def test_from_dlpack_waits_for_the_tensors_stream(torch, ops):
    x = torch.ones(1000, device="cuda")
    assert ops.add(x, x).sum().item() == 2000  # a kernel's first launch may wait for the GPU
    x.neg_()
    torch.cuda._sleep(10**8)
    doubled = ops.add(opdock.Tensor(x), x)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.from_dlpack(doubled).sum().item() == -2000


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_graph_replays_calls_on_new_values(torch, ops, is_warm):
    # Large enough for cuBLASLt.
    x, weight = torch.randn(2, 256, 256, dtype=torch.float64, device="cuda")
    if is_warm:
        layer(ops, x, weight)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = layer(ops, x, weight)
    for _ in range(3):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(result, expected_layer(torch, x, weight))
