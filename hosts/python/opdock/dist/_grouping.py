"""Ways to divide the ranks into groups."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, Self

from opdock import _native
from opdock._errors import Error, raise_about
from opdock._runtime import default_runtime
from opdock.dist._world import world_size


class ReplicaGrouping(tuple[int, ...]):
    """A division of the ranks into groups of one size. A collective works within each group.

        ReplicaGrouping(stride=2, group_size=2)       # of 8 ranks: 0 and 2, 1 and 3, 4 and 6, ...
        ReplicaGrouping(assignment=[0, 1, 1, 0])

    Without `group_size` the groups are as large as the stride allows. `replicas` is the number of
    ranks, and by default the world's size. Making a grouping involves no other rank.
    """

    __module__ = "opdock.dist"
    __slots__ = ()

    def __new__(
        cls,
        stride: int | None = None,
        group_size: int | None = None,
        *,
        assignment: Iterable[int] | None = None,
        replicas: int | None = None,
    ) -> Self:
        try:
            if assignment is None:
                return super().__new__(cls, _by_stride(stride, group_size, replicas))
            if stride is not None or group_size is not None:
                raise Error("give either an assignment, or a stride and a group size")
            return super().__new__(cls, _checked(assignment, replicas))
        except (Error, TypeError) as error:
            raise_about("ReplicaGrouping", error)

    @classmethod
    def from_assignment(cls, assignment: Iterable[int], replicas: int | None = None) -> Self:
        """Makes a grouping from the number of each rank's group."""
        return cls(assignment=assignment, replicas=replicas)

    @property
    def assignment(self) -> list[int]:
        """The number of each rank's group."""
        return list(self)

    @property
    def replicas(self) -> int:
        """The number of ranks in all groups together."""
        return len(self)

    @property
    def group_size(self) -> int:
        """The number of ranks in each group."""
        return self.count(0)

    @property
    def num_groups(self) -> int:
        """The number of groups."""
        return len(self) // self.group_size

    @property
    def stride(self) -> int | None:
        """How far apart the ranks of a group are, or None if no one stride gives the groups."""
        return _native.describe_grouping(self)[1] or None

    @property
    def groups(self) -> list[list[int]]:
        """The ranks of each group, in the order in which collectives count them."""
        groups: list[list[int]] = [[] for _ in range(self.num_groups)]
        for rank, group in enumerate(self):
            groups[group].append(rank)
        return groups

    def transpose(self) -> Self:
        """Groups the first ranks of all groups, the second ranks of all, and so on."""
        return self.from_assignment(_native.transpose_grouping(self), len(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_assignment, (self.assignment, len(self))

    def __repr__(self) -> str:
        if self.stride is None:
            return f"ReplicaGrouping(assignment={self.assignment})"
        sizes = f"stride={self.stride}, group_size={self.group_size}, replicas={len(self)}"
        return f"ReplicaGrouping({sizes})"


def _by_stride(stride: int | None, group_size: int | None, replicas: int | None) -> tuple[int, ...]:
    replicas = world_size() if replicas is None else _count("replicas", replicas)
    stride = 1 if stride is None else _count("stride", stride)
    group_size = max(replicas // stride, 1) if group_size is None else group_size
    return _native.grouping_by_stride(replicas, stride, _count("group_size", group_size))


def _count(name: str, value: int) -> int:
    if not 0 < operator.index(value) < 2**31:
        raise Error(f"{name} must be a positive number of ranks, not {value}")
    return operator.index(value)


def _checked(assignment: Iterable[int], replicas: int | None) -> list[int]:
    numbers = list(map(operator.index, assignment))
    _native.describe_grouping(numbers)
    # A program that has not joined a world may only be planning one.
    if replicas is None and _native.has_joined_world(default_runtime._handle):
        replicas = world_size()
    if replicas not in (None, len(numbers)):
        raise Error(
            f"the assignment {numbers} is for {len(numbers)} ranks, but there are {replicas}; "
            "pass replicas= for another number than the world's"
        )
    return numbers
