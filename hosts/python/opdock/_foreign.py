"""An op of another system, run or inferred through a plugin's argument mapping."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from opdock import _native
from opdock._infer import _decode, _encode
from opdock._runtime import Runtime, given_or_default
from opdock._symbols import SymbolTable


@dataclass(frozen=True)
class ForeignOp:
    """An OpdockMappingContext.

    inputs: for each slot its arrays, with None for a place that is left empty.
    outputs: for each place in each slot, whether it has a variable.
    attributes: numbers, strings, or lists of them.
    """

    dialect: str
    type: str
    inputs: dict[str, list[Any]]
    outputs: dict[str, list[bool]]
    attributes: dict[str, Any] = field(default_factory=dict)
    version: int = 0

    def call(self, runtime: Runtime | None = None) -> dict[str, list[Any]]:
        return _native.call_foreign(given_or_default(runtime)._handle, self)

    def infer(self, runtime: Runtime | None = None) -> dict[str, list[Any]]:
        """Inputs may be Metas too. An array is a constant, whose values a mapping may use."""
        symbols = SymbolTable()
        inputs = {slot: _encode(items, symbols) for slot, items in self.inputs.items()}
        handle = given_or_default(runtime)._handle
        outputs = _native.infer_foreign(handle, replace(self, inputs=inputs), symbols)
        return {slot: _decode(items, symbols) for slot, items in outputs.items()}
