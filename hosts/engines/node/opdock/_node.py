"""A call as a node of an engine's graph: its attributes, as <opdock/graph/node.h> reads them.

Saved ONNX models and JAX exports hold this format, so it may grow but never change.
docs/reference/formats.md defines it.
"""

from __future__ import annotations

import array
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from opdock._attributes import CPU, CUDA, dtype_name, parse_device
from opdock._errors import Error, raise_about
from opdock._schema import OpInfo

DOMAIN = "ai.opdock"
OPSET = 1

Attribute = int | float | str | list[int] | list[float]
_Number = bool | int | float | complex

# The codes of TensorProto.DataType by the dtypes' names, from the list that the C++ includes.
_DTYPE_CODES = {
    name: int(code)
    for code, name in re.findall(
        r'\{(\d+), "(\w+)"\}', Path(__file__).with_name("onnx_dtypes.inc").read_text()
    )
}


def encode_attributes(info: OpInfo, values: Mapping[str, Any]) -> dict[str, Attribute]:
    """`values` are by the schema's names. Those that are None keep their defaults."""
    encoded: dict[str, Attribute] = {}
    for arg in info.args:
        if arg.is_tensor or (value := values.get(arg.name)) is None:
            continue
        try:
            if arg.type_name == "str[]":
                encoded[arg.name] = len(value)
                encoded |= {f"{arg.name}.{i}": _string(item) for i, item in enumerate(value)}
            else:
                encoded[arg.name] = _encode(arg.type_name, value)
        except (Error, TypeError, ValueError) as error:
            raise_about(f"{info.name}: {arg.name}", error)
    return encoded


def decode_attributes(info: OpInfo, attributes: Mapping[str, Any]) -> list[Any]:
    """The value of each of the op's arguments, with None for tensors and those that are absent."""
    unread = {name: x for name, x in attributes.items() if not name.startswith("opdock.")}
    args: list[Any] = [None] * len(info.args)
    for position, arg in enumerate(info.args):
        if arg.is_tensor or arg.name not in unread:
            continue
        value = unread.pop(arg.name)
        try:
            if arg.type_name != "str[]":
                args[position] = _decode(arg.type_name, value)
            elif isinstance(value, int) and value >= 0:
                items = (unread.pop(f"{arg.name}.{i}", None) for i in range(value))
                args[position] = list(map(_string, items))
            else:
                raise Error(f"expected the number of strings, but got {value!r}")
        except (Error, ValueError) as error:
            raise_about(arg.name, error)
    if unread:
        raise Error(f"the node has the attribute {min(unread)}, but the schema is {info.schema}")
    return args


def layout_attributes(
    inputs: Sequence[str], outputs: Sequence[str], scalars: Sequence[int] = ()
) -> dict[str, Attribute]:
    """From the schema's name for each input and output, and the positions of inputs of rank 0."""
    names: dict[str, Attribute] = {
        "opdock.inputs": " ".join(inputs),
        "opdock.outputs": " ".join(outputs),
    }
    return names | ({"opdock.scalars": list(scalars)} if scalars else {})


def is_list_type(type_name: str) -> bool:
    return type_name.endswith("[]") or type_name == "IntArray"


def _encode(type_name: str, value: Any) -> Attribute:
    if type_name == "str":
        return _string(value)
    if type_name == "DataType":
        return _DTYPE_CODES[dtype_name(value)]
    if type_name == "Place":
        kind, index = parse_device(value)
        return "cpu" if kind == CPU else f"{'cuda' if kind == CUDA else f'device{kind}'}:{index}"

    is_list = is_list_type(type_name)
    items = value if is_list and isinstance(value, Iterable) else [value]
    numbers: list[Any] = [_number(type_name.removesuffix("[]"), item) for item in items]
    if numbers and (all(type(n) is int for n in numbers) or all(map(_is_float32, numbers))):
        return numbers if is_list else numbers[0]
    return " ".join(map(_word, numbers))


def _decode(type_name: str, value: Any) -> Any:
    if type_name in ("str", "Place"):
        return _string(value) or ("" if type_name == "str" else None)
    if type_name == "DataType":
        names = {0: None} | {code: name for name, code in _DTYPE_CODES.items()}
        if not isinstance(value, int) or value not in names:
            raise Error(f"expected a TensorProto.DataType that opdock has, but got {value!r}")
        return names[value]

    if isinstance(value, str):
        numbers = list(map(_parse_word, value.split()))
    else:
        numbers = value if isinstance(value, list) else [value]
    if type_name.startswith("bool"):
        numbers = [bool(n) if type(n) is int and n in (0, 1) else n for n in numbers]
    if not is_list_type(type_name) and len(numbers) != 1:
        raise Error(f"expected one number, but got {len(numbers)}")
    return numbers if is_list_type(type_name) else numbers[0]


def _parse_word(word: str) -> _Number:
    if word in ("true", "false"):
        return word == "true"
    if word.startswith("(") and word.endswith(")"):
        real, _, imaginary = word[1:-1].partition(",")
        return complex(float(real), float(imaginary))
    return int(word) if word.removeprefix("-").isdigit() else float(word)


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise Error(f"expected a string, but got {type(value).__name__}")
    return value


def _number(type_name: str, value: Any) -> _Number:
    value = value.item() if hasattr(value, "item") else value
    if type_name in ("float", "double"):
        return float(value)
    if type_name in ("Scalar", "Scalar(float)", "Scalar(double)") and isinstance(value, _Number):
        return value
    return int(operator.index(value))


def _is_float32(number: _Number) -> bool:
    return isinstance(number, float) and array.array("f", [number])[0] == number


def _word(number: _Number) -> str:
    if isinstance(number, complex):
        return f"({number.real!r},{number.imag!r})"
    return repr(number).lower()
