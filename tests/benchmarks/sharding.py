"""The time of small sharded calls, beside PyTorch's DTensor, on a mesh of one rank."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import harness
import numpy as np

CALLS = 100
MATRIX = np.eye(8, dtype=np.float32)


@dataclass
class Case:
    name: str
    step: Callable


def add(library, x, y):
    return library.add(x, y)


def matmul(library, x, y):
    return library.matmul(x, y)


def softmax(library, x, _):
    return library.softmax(x, -1)


def chain(case, library, x, y):
    for _ in range(CALLS):
        x = case.step(library, x, y)
    return x


def in_opdock(case):
    from opdock import dist, ops

    mesh = dist.Mesh([1])
    x, y = dist.shard(MATRIX, mesh, [0, -1]), dist.shard(MATRIX, mesh)
    return lambda: chain(case, ops, x, y).local


def in_plain_opdock(case):
    from opdock import ops

    return lambda: chain(case, ops, MATRIX, MATRIX)


@cache
def pytorch_mesh():
    """One rank sends nothing, so its process group need not be a real one."""
    from torch.distributed import init_device_mesh, init_process_group
    from torch.testing._internal.distributed.fake_pg import FakeStore

    init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    return init_device_mesh("cpu", (1,))


def in_pytorch(case):
    import torch
    from torch.distributed.tensor import DTensor, Replicate, Shard

    x, y = (
        DTensor.from_local(torch.tensor(MATRIX), pytorch_mesh(), [placement])
        for placement in (Shard(0), Replicate())
    )
    return lambda: chain(case, torch, x, y).to_local()


def main():
    options = harness.arguments(__doc__).parse_args()
    cases = [Case(f"{CALLS} calls of {step.__name__}", step) for step in (add, matmul, softmax)]
    print(f"{harness.describe_machine()}, {options.threads} threads\n")
    peers = {"DistTensor": in_opdock, "DTensor": in_pytorch, "plain arrays": in_plain_opdock}
    harness.print_table(harness.measure(cases, peers, options))


if __name__ == "__main__":
    main()
