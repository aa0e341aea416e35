"""Trains a small network on several ranks, each of which keeps only its slice of the optimiser.

    mpirun -n 4 python train.py

Each rank finds the gradient of its share of the batch. The result is that of one rank alone.
"""

import argparse
from typing import Any

import numpy as np

import opdock
from opdock import dist, ops

BATCH, FEATURES, HIDDEN = 48, 7, 13  # 2, 3 and 4 ranks divide the batch, but none of the weights


class ShardedMomentum:
    """SGD with momentum for one weight. Its state is 1 / world_size of the weight's size."""

    def __init__(self, weight: Any, rate: float = 0.05, decay: float = 0.9) -> None:
        self.rate, self.decay = rate, decay
        self.weight = dist.replica_sharded_slice(weight)
        self.velocity = dist.replica_sharded_slice(np.zeros_like(weight))

    def step(self, gradient: Any) -> Any:
        """Takes this rank's gradient, and returns the whole new weight."""
        gradient = dist.replicated_reduce_scatter(
            gradient, op="mean", configure_output_for_replicated_tensor_sharding=True
        )
        self.velocity = ops.add(ops.scale(self.velocity, self.decay), gradient)
        ops.sgd_(self.weight, self.rate, self.velocity)
        return np.asarray(dist.replicated_all_gather(self.weight))


def loss_and_gradients(weights: list[Any], x: Any, y: Any) -> tuple[Any, list[Any]]:
    """The mean squared error of gelu(x @ first) @ second."""
    hidden, first_pullback = opdock.vjp(ops.matmul, x, weights[0], wrt="y")
    active, gelu_pullback = opdock.vjp(ops.gelu, hidden)
    guess, second_pullback = opdock.vjp(ops.matmul, active, weights[1])
    error = guess - y
    active_grad, second_grad = second_pullback(2 * error / error.size)
    _, first_grad = first_pullback(*gelu_pullback(active_grad))
    return np.mean(error**2), [first_grad, second_grad]


def train(steps: int) -> tuple[list[float], list[Any]]:
    """Returns the loss of each step, and the weights."""
    random = np.random.default_rng(0)  # the same on all ranks
    x = random.standard_normal((BATCH, FEATURES), np.float32)
    y = np.sin(x.sum(axis=1, keepdims=True) / 2)
    shapes = [(FEATURES, HIDDEN), (HIDDEN, 1)]
    weights = [random.standard_normal(shape, np.float32) / 3 for shape in shapes]

    x, y = dist.replicated_slice(x), dist.replicated_slice(y)
    optimisers = [ShardedMomentum(weight) for weight in weights]
    losses = []
    for _ in range(steps):
        loss, gradients = loss_and_gradients(weights, x, y)
        weights = [each.step(grad) for each, grad in zip(optimisers, gradients, strict=True)]
        losses.append(float(dist.replicated_all_reduce(loss, op="mean")))
    return losses, weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--save", metavar="FILE.npz", help="where to write the weights")
    options = parser.parse_args()

    dist.init()
    losses, weights = train(options.steps)
    if dist.rank() == 0:
        for step in range(0, len(losses), 20):
            print(f"step {step:3}: loss {losses[step]:.4f}")
        if options.save:
            np.savez(options.save, first=weights[0], second=weights[1])


if __name__ == "__main__":
    main()
