"""A node of the domain "ai.opdock" as a call of its op; see docs/reference/formats.md."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from opdock import _native
from opdock._errors import Error, raise_about
from opdock._infer import _decode, _encode
from opdock._node import decode_attributes
from opdock._op import Op, export_result
from opdock._schema import INPLACE, INTERMEDIATE, LIST, OPTIONAL, TAKES_TENSOR, ArgInfo
from opdock._symbols import SymbolTable


class OwnNode:
    """`inputs` has None, and `outputs` False, where the node leaves one out."""

    def __init__(
        self, op: Op, inputs: Sequence[Any], outputs: Sequence[bool], attributes: dict[str, Any]
    ) -> None:
        self._handle = op._handle
        self._info = info = op._handle.describe()
        self._is_present = outputs
        try:
            if not isinstance(attributes.get("opdock.scalars", []), list):
                raise Error("opdock.scalars: expected integers")
            self._named_outputs = self._positions(attributes, "opdock.outputs", info.outputs)
            self._args = decode_attributes(info, attributes)
            self._add_inputs(inputs, self._positions(attributes, "opdock.inputs", info.args))
        except Error as error:
            raise_about(info.name, error)

    def call(self) -> list[Any]:
        outputs, args = self._info.outputs, list(self._args)
        # A node is pure, so an op that works in place gets copies.
        for position in (output.alias for output in outputs if output.flags & INPLACE):
            args[position] = self._copy(args[position])
        wanted = [position in self._output_positions() for position in range(len(outputs))]
        results, like = self._handle.call(tuple(args), wanted)
        return self._flatten(
            [export_result(*pair, args, like) for pair in zip(results, outputs, strict=True)]
        )

    def infer(self) -> list[Any]:
        symbols = SymbolTable()
        outputs = self._handle.infer(tuple(_encode(self._args, symbols)), symbols)
        return self._flatten(_decode(list(outputs), symbols))

    def _positions(
        self, attributes: dict[str, Any], name: str, known: Sequence[ArgInfo]
    ) -> list[int] | None:
        """The place in the schema of each name in that attribute."""
        if name not in attributes:
            return None
        names, text = [each.name for each in known], attributes[name]
        if not isinstance(text, str) or not set(text.split()) <= set(names):
            raise Error(f"{name}: expected a string of names in {self._info.schema}, not {text!r}")
        return [names.index(word) for word in text.split()]

    def _add_inputs(self, inputs: Sequence[Any], positions: list[int] | None) -> None:
        if positions is None:
            positions = self._default_positions(len(inputs))
        if len(positions) != len(inputs):
            raise Error(f"the node has {len(inputs)} inputs, but {len(positions)} are expected")
        for position, arg in enumerate(self._info.args):
            pairs = zip(positions, inputs, strict=True)
            given = [value for own, value in pairs if own == position and value is not None]
            if not given and (not arg.is_tensor or arg.flags & OPTIONAL):
                continue
            if not (arg.is_tensor or arg.flags & TAKES_TENSOR) or self._args[position] is not None:
                raise Error(f"{arg.name} is an attribute of the node, and so can't be an input")
            is_list = arg.flags & LIST or (arg.type_name == "IntArray" and len(given) > 1)
            if not is_list and len(given) != 1:
                raise Error(f"expected one input for {arg.name}, but the node has {len(given)}")
            self._args[position] = given if is_list else given[0]

    def _default_positions(self, count: int) -> list[int]:
        tensors = {i: arg.flags for i, arg in enumerate(self._info.args) if arg.is_tensor}
        lists = [i for i, flags in tensors.items() if flags & LIST]
        if len(lists) > 1 or (lists and any(flags & OPTIONAL for flags in tensors.values())):
            raise Error("the node needs the attribute opdock.inputs to say which input is which")
        list_size = count + 1 - len(tensors)
        return [i for i in tensors for _ in range(list_size if i in lists else 1)][:count]

    def _output_positions(self) -> list[int]:
        if self._named_outputs is not None:
            return list(dict.fromkeys(self._named_outputs))
        return [i for i, output in enumerate(self._info.outputs) if not output.flags & INTERMEDIATE]

    def _copy(self, arg: Any) -> Any:
        if arg is None or isinstance(arg, list):
            return arg and [self._copy(item) for item in arg]
        tensor = _native.as_tensor(arg)
        return tensor._copy_to(tensor.device, tensor.dtype, self._handle.runtime)._like(arg)

    def _flatten(self, results: Sequence[Any]) -> list[Any]:
        """An entry for each of the node's outputs, from one for each of the schema's."""
        items: dict[int, Iterator[Any]] = {}
        produced: list[int] = []
        for position in self._output_positions():
            result = results[position]
            own = [x for x in (result if isinstance(result, list) else [result]) if x is not None]
            items[position] = iter(own)
            produced += [position] * len(own)
        named, count = self._named_outputs, len(self._is_present)
        if named is None:
            # Those at the end may be left off, unless they are in a list.
            lacks_item = any(self._info.outputs[i].flags & LIST for i in produced[count:])
            does_fit = count <= len(produced) and not lacks_item
        else:
            does_fit = count == len(named) and sorted(named) == sorted(produced)
        if not does_fit:
            message = f"the node has {count} outputs, but this call produces {len(produced)}"
            raise Error(f"{self._info.name}: {message}")
        values = [next(items[position]) for position in named or produced]
        return [x if has else None for x, has in zip(values, self._is_present, strict=False)]
