"""Training with a sharded optimiser gives what one rank gives, and what plain NumPy gives."""

import math
import runpy
import sys

import numpy as np
import pytest

STEPS = 30


def on_train(script):
    return runpy.run_path(script)["train"](STEPS)


@pytest.fixture(scope="module")
def script(root):
    return str(root / "samples/sharded_optimizer/train.py")


@pytest.fixture(scope="module")
def alone(script):
    return on_train(script)


def test_one_rank_trains_as_numpy_does(alone):
    random = np.random.default_rng(0)
    x = random.standard_normal((48, 7), np.float32).astype(float)
    y = np.sin(x.sum(axis=1, keepdims=True) / 2)
    weights = [random.standard_normal(shape, np.float32) / 3 for shape in [(7, 13), (13, 1)]]
    velocities = [0, 0]
    for _ in range(STEPS):
        hidden = x @ weights[0]
        gate = (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2
        slope = gate + hidden * np.exp(-(hidden**2) / 2) / math.sqrt(2 * math.pi)
        error = 2 * ((hidden * gate) @ weights[1] - y) / len(y)
        gradients = [x.T @ (error @ weights[1].T * slope), (hidden * gate).T @ error]
        velocities = [0.9 * v + g for v, g in zip(velocities, gradients, strict=True)]
        weights = [w - 0.05 * v for w, v in zip(weights, velocities, strict=True)]

    losses, found = alone
    assert losses[-1] < losses[0] / 2
    for one, other in zip(found, weights, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


@pytest.mark.parametrize("count", [3, 4])
def test_several_ranks_train_as_one_does(ranks, script, alone, count):
    for losses, weights in ranks(count)(on_train, script):
        np.testing.assert_allclose(losses, alone[0], rtol=1e-4)
        for one, other in zip(weights, alone[1], strict=True):
            np.testing.assert_allclose(one, other, atol=1e-5)


def test_the_program_runs_under_mpirun(mpirun, script, alone, tmp_path):
    saved = tmp_path / "weights.npz"
    result = mpirun(2, sys.executable, script, "--steps", STEPS, "--save", saved)
    assert result.stdout.count("loss") == 2
    np.testing.assert_allclose(np.load(saved)["first"], alone[1][0], atol=1e-5)
