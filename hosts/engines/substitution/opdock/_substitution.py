"""What the substitutions of all engines share in Python: their arguments and their report."""

from __future__ import annotations

import dataclasses
import difflib
import json
from collections.abc import Collection, Iterable

from opdock._errors import Error
from opdock._runtime import default_runtime


@dataclasses.dataclass(frozen=True)
class Row:
    """Calls of one of the engine's ops that a kernel has served, or that were left for a reason."""

    op: str
    calls: int
    nodes: int
    """ONNX nodes that were left to the engine, whose calls can't be counted."""
    kernel: str
    plugin: str
    seconds_gained: float
    reason: str
    """Why the calls were left to the engine. Empty if a kernel has served them."""


@dataclasses.dataclass(frozen=True)
class UnmappedOp:
    """An op of the engine's that has no mapping."""

    op: str
    count: int
    """The number of its calls or nodes."""
    seconds: float


class Report(str):
    """A report as text, and the same as data. `unmapped` has the slowest op first."""

    rows: list[Row]
    unmapped: list[UnmappedOp]

    @classmethod
    def from_json(cls, encoded: bytes) -> Report:
        fields = json.loads(encoded.decode(errors="replace"))
        report = cls(fields["text"])
        report.rows = [Row(**row) for row in fields["rows"]]
        report.unmapped = [UnmappedOp(**op) for op in fields["unmapped"]]
        return report

    def __repr__(self) -> str:
        return str(self)


def mapped_types(dialect: str) -> list[str]:
    """The ops of that dialect for which some plugin has a mapping."""
    return [name for own, name in default_runtime._handle.mappings() if own == dialect]


def check_policy(policy: object) -> str:
    if policy not in ("faster", "always"):
        raise Error(f'policy is {policy!r}, but must be "faster" or "always"')
    return str(policy)


def check_ops(ops: object, engine_names: Collection[str]) -> list[str] | None:
    """Each name must be one of `engine_names`, or that of an op of opdock's."""
    if ops is None:
        return None
    given = ops if isinstance(ops, Iterable) and not isinstance(ops, str) else [ops]
    names = list(given)
    known = {*engine_names, *default_runtime._catalog.refresh()}
    for name in names:
        if not isinstance(name, str):
            raise Error(f"ops must hold names, but has {name!r}")
        if name not in known:
            near = difflib.get_close_matches(name, sorted(known))
            guess = f"; did you mean {' or '.join(near)}?" if near else ""
            message = f"ops has {name!r}, which is neither a mapped op of the engine's nor opdock's"
            raise Error(message + guess, "not_found")
    return names
