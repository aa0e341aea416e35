"""The pattern for random ops: a seed tensor. `opdock check` also runs it on shards."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import opdock
import opdock.torch


@pytest.fixture(scope="module")
def plugin(stage):
    path = stage.parent / "tests/samples/sample_dropout.so"
    opdock.load(path)
    return path


def noisy(x):
    seed = torch.randint(2**62, (1,))
    return torch.ops.noise.dropout(x, seed, 0.25)


@pytest.mark.usefixtures("plugin")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda function: function,
        lambda function: torch.compile(function, backend="aot_eager", fullgraph=True),
        lambda function: lambda x: checkpoint(function, x, use_reentrant=False),
    ],
    ids=["eager", "compiled", "checkpointed"],
)
def test_each_call_has_a_new_mask_and_the_gradient_has_the_same(wrap):
    torch.manual_seed(0)
    function, x, masks = wrap(noisy), torch.ones(20_000, requires_grad=True), set()
    for _ in range(12):
        y = function(x)
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
        assert (y == 0).float().mean().item() == pytest.approx(0.25, abs=0.015)
        masks.add(y.detach().numpy().tobytes())
    assert len(masks) == 12


def test_shards_draw_the_numbers_of_the_whole(plugin):
    assert opdock.check(plugin).statuses["noise.dropout"] == "passed"


@pytest.mark.usefixtures("plugin")
def test_a_seed_of_32_bits_gives_the_same_mask():
    x, seed = torch.ones(100), torch.tensor([7])
    assert torch.equal(torch.ops.noise.dropout(x, seed), torch.ops.noise.dropout(x, seed.int()))
