"""An op of another system, run or inferred through a plugin's argument mapping."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from opdock import _native
from opdock._attributes import device_name, dtype_name
from opdock._errors import Error, raise_about
from opdock._infer import Meta, _decode, _encode
from opdock._runtime import Runtime, given_or_default
from opdock._symbols import SymbolTable


class ForeignOp:
    """One op of another system's program, in that system's own names.

        op = ForeignOp("paddle", "matmul_v2", {"X": a, "Y": b}, {"Out": 1}, {"trans_y": True})
        (product,) = op.call()["Out"]

    inputs: for each slot an array, or a list of them with None for a place that is left empty.
    outputs: for each slot how many variables it has, or for each place whether it has one.
    attributes: numbers, strings, lists of those, dtypes and devices. None is a missing attribute.
    version: of the op or its op set; 0 is the newest.
    """

    __module__ = "opdock"

    def __init__(
        self,
        dialect: str,
        type: str,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, int | Sequence[bool]],
        attributes: Mapping[str, Any] | None = None,
        version: int = 0,
    ) -> None:
        self.dialect, self.type, self.version = dialect, type, version
        self.inputs: dict[str, list[Any]] = self._convert("inputs", inputs, _variables)
        self.outputs: dict[str, list[bool]] = self._convert("outputs", outputs, _places)
        given = self._convert("attributes", {} if attributes is None else attributes, _attribute)
        self.attributes = {name: value for name, value in given.items() if value is not None}

    def call(self, runtime: Runtime | None = None) -> dict[str, list[Any]]:
        """Runs it. Each output slot has a list of arrays, with None where the op gives nothing."""
        return _native.call_foreign(given_or_default(runtime)._handle, self)

    def infer(self, runtime: Runtime | None = None) -> dict[str, list[Meta | None]]:
        """Returns Metas in place of the arrays of `call`, without running the op.

        Inputs may be Metas too. An array is a constant, whose values a mapping may use.
        """
        symbols = SymbolTable()
        encoded = copy.copy(self)
        encoded.inputs = {slot: _encode(items, symbols) for slot, items in self.inputs.items()}
        outputs = _native.infer_foreign(given_or_default(runtime)._handle, encoded, symbols)
        return {slot: _decode(items, symbols) for slot, items in outputs.items()}

    def __repr__(self) -> str:
        return f"<opdock.ForeignOp {self.dialect} {self.type}>"

    def _convert(self, what: str, given: object, convert: Any) -> dict[str, Any]:
        subject = f"{self.dialect} {self.type}"
        if not isinstance(given, Mapping):
            raise Error(f"{subject}: {what} must be a dict, not {type(given).__name__}")
        converted = {}
        for name, value in given.items():
            try:
                converted[name] = convert(value)
            except Error as error:
                raise_about(f"{subject}: {name}", error)
        return converted


def _variables(slot: Any) -> list[Any]:
    return list(slot) if isinstance(slot, list | tuple) else [slot]


def _places(slot: Any) -> list[bool]:
    if isinstance(slot, int) and 0 <= slot < 2**24:
        return [True] * slot
    if isinstance(slot, list | tuple) and all(isinstance(place, bool) for place in slot):
        return list(slot)
    raise Error(f"expected a number of variables, or True or False for each, but got {slot!r}")


def _attribute(value: Any) -> Any:
    """The native module takes a dtype or a device as a tuple of that word and a name."""
    import numpy

    if isinstance(value, list | tuple):
        return [_attribute(item) for item in value]
    kind = type(value).__name__
    if kind in ("dtype", "DataType") or isinstance(value, type | numpy.dtype):
        is_undefined = getattr(value, "name", None) == "UNDEFINED"  # Paddle's
        return None if is_undefined else ("dtype", dtype_name(value))
    if kind == "device" or kind.endswith("Place"):
        return None if "undefined" in str(value) else ("device", device_name(value))
    return value
