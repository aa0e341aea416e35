"""Ranks, the collectives between them, and tensors sharded over them. Start with `mpirun`.

>>> dist.init()
>>> total = dist.replicated_all_reduce(x, op="add", group=dist.ReplicaGrouping(group_size=2))
>>> opdock.ops.softmax(dist.shard(x, dist.Mesh([2, 2]), dims_mapping=[0, -1]), axis=-1).full()
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from opdock._op import Op
from opdock._runtime import default_runtime
from opdock.dist._dist_tensor import DistTensor, shard
from opdock.dist._grouping import ReplicaGrouping
from opdock.dist._mesh import Mesh
from opdock.dist._world import barrier, init, rank, world_size

# These are the ops of `opdock.ops.collective`, which are looked up on use.
replica_sharded_slice: Op
replicated_all_gather: Op
replicated_all_reduce: Op
replicated_all_reduce_: Op
replicated_all_to_all: Op
replicated_broadcast: Op
replicated_broadcast_: Op
replicated_fan_out: Op
replicated_reduce_scatter: Op
replicated_slice: Op

__all__ = [
    "DistTensor",
    "Mesh",
    "ReplicaGrouping",
    "barrier",
    "init",
    "rank",
    "replica_sharded_slice",
    "replicated_all_gather",
    "replicated_all_reduce",
    "replicated_all_reduce_",
    "replicated_all_to_all",
    "replicated_broadcast",
    "replicated_broadcast_",
    "replicated_fan_out",
    "replicated_reduce_scatter",
    "replicated_slice",
    "shard",
    "world_size",
]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'opdock.dist' has no attribute {name!r}")
        op = globals()[name] = getattr(default_runtime.ops, f"collective.{name}")
        return op
