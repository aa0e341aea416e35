"""The processes of a job."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from opdock import _native
from opdock._errors import Error
from opdock._failed_calls import CountingFailure
from opdock._runtime import Runtime, given_or_default

_CHECKS = {None: 0, True: 1, False: 2, "cpu": 3}  # OPDOCK_CHECK_*


def init(
    comm: Any = None,
    *,
    timeout: float | None = None,
    check: bool | str | None = None,
    runtime: Runtime | None = None,
) -> None:
    """Connects this process with the other ranks. Without a launcher, it is the only rank.

    comm: an mpi4py communicator, to use only its processes as the ranks.
    timeout: the seconds that a rank waits for others. The default is OPDOCK_COLLECTIVE_TIMEOUT,
        else 300.
    check: whether ranks compare each call before they make it, or "cpu" to compare only calls on
        the CPU. The default is OPDOCK_COLLECTIVE_CHECK, else True. All ranks must choose alike.

    A later call changes only the `timeout` or `check` that it gives. The first use of ranks calls
    `init` if the program has not.
    """
    if comm is not None and not hasattr(comm, "py2f"):
        raise Error(f"init: comm must be an mpi4py communicator, not {type(comm).__name__}")
    if timeout is not None and not (isinstance(timeout, numbers.Real) and float(timeout) > 0):
        raise Error(f"init: timeout must be a positive number of seconds, not {timeout!r}")
    if check not in tuple(_CHECKS):
        raise Error(f"init: check must be True, False or 'cpu', not {check!r}")
    adopted = None if comm is None else comm.py2f()
    _native.join_world(
        given_or_default(runtime)._handle, adopted, float(timeout or 0), _CHECKS[check]
    )


def rank(*, runtime: Runtime | None = None) -> int:
    """This process's number, from 0."""
    return _native.locate_in_world(given_or_default(runtime)._handle)[0]


def world_size(*, runtime: Runtime | None = None) -> int:
    """How many ranks there are."""
    return _native.locate_in_world(given_or_default(runtime)._handle)[1]


def barrier(group: Sequence[int] | None = None, *, runtime: Runtime | None = None) -> None:
    """Waits until all ranks of this rank's group have called it. It waits for no device."""
    handle = given_or_default(runtime)._handle
    with CountingFailure(handle, "barrier"):
        _native.barrier(handle, () if group is None else group)
