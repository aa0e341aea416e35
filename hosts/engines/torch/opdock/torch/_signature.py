"""An op's schema in PyTorch's words, and how that lies on the stack of the native kernel."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, replace
from typing import Any

import torch

from opdock._schema import (
    INPLACE,
    INTERMEDIATE,
    LIST,
    OPTIONAL,
    ArgInfo,
    OpInfo,
    keyword_for,
)

# By the name of a type of opdock's, less any "[]". `int[1]` also takes one integer, which
# `SymInt[1]` would refuse.
_TYPES = {
    "Tensor": "Tensor",
    "bool": "bool",
    **dict.fromkeys(["int", "int64_t", "Scalar(int)", "Scalar(int64_t)"], "SymInt"),
    **dict.fromkeys(["float", "double"], "float"),
    **dict.fromkeys(["Scalar", "Scalar(float)", "Scalar(double)"], "Scalar"),
    "IntArray": "int[1]",
    "str": "str",
    "DataType": "ScalarType",
    "Place": "Device",
}
# OPDOCK_VALUE_*. The stable interface has no Scalar, so it travels as a tensor.
_VALUES = {"bool": 1, "SymInt": 2, "int[1]": 2, "float": 3, "str": 5, "ScalarType": 6}
_VALUES |= {"Device": 7, "Tensor": 10, "Scalar": 10}
# Signature::Role, in native/kernel.h
_SKIPPED, _IN_PLACE, _RETURNED, _MASKED = range(4)


class Form(enum.Enum):
    """The ops of torch's that stand for one of opdock's. The value ends the name."""

    # What users call, unless the op's outputs are its inputs or views of them.
    PLAIN = ""
    # What users call in those cases. Torch decomposes it into WRITING, or into its own reshape.
    ALIASING = None
    # Returns the outputs that further arguments ask for: intermediates, or only some gradients.
    MASKED = "__masked"
    # Writes in place and returns only the other outputs, which is all that torch.compile can trace.
    WRITING = "__writing"
    # Writes to copies and returns all outputs. It is traced where WRITING would go wrong.
    COPYING = "__copying"


@dataclass(frozen=True)
class Signature:
    info: OpInfo
    form: Form
    # A carrier is the hidden op through which a Python kernel reaches the native one. It takes each
    # Scalar as a tensor.
    is_carrier: bool = False
    # The schema's digest, or empty for the first schema that the op has had in this process.
    digest: str = ""

    @property
    def namespace(self) -> str:
        return self.info.name.rpartition(".")[0] or "opdock"

    @property
    def name(self) -> str:
        digest = self.digest and f"__{self.digest}"
        ending = (self.form.value or "") + ("__carrier" if self.is_carrier else "")
        return self.info.name.rpartition(".")[2] + digest + ending

    @property
    def stable_name(self) -> str:
        """The same for each schema of the op."""
        return self.renamed("").name

    def renamed(self, digest: str) -> Signature:
        return replace(self, digest=digest)

    @property
    def returned(self) -> list[int]:
        """The indices of the outputs that this form returns."""
        left_out = {Form.MASKED: 0, Form.COPYING: 0, Form.WRITING: INPLACE}
        flags = left_out.get(self.form, INTERMEDIATE)
        return [i for i, output in enumerate(self.info.outputs) if not output.flags & flags]

    @property
    def is_mutable(self) -> bool:
        return self.form is not Form.COPYING and bool(written_args(self.info))

    def schema(self) -> str:
        names = [arg.name for arg in self.info.args]
        marks = self.alias_marks()
        parameters: list[str] = []
        # There is no default before a parameter without one.
        has_default = self.form in (Form.PLAIN, Form.ALIASING) and not self.is_carrier
        for index, arg in reversed(list(enumerate(self.info.args))):
            has_default = has_default and (arg.has_default or bool(arg.flags & OPTIONAL))
            kind = _item_type(arg)
            kind = "Tensor" if self.is_carrier and kind == "Scalar" else kind
            kind += marks.get(index, "") + _brackets(arg) + ("?" if is_optional(arg) else "")
            default = f"={_literal(arg) or None}" if has_default else ""
            parameters.insert(0, f"{kind} {keyword_for(arg.name, names)}{default}")
        if self.form is Form.MASKED:
            parameters += [f"bool{_brackets(out)} {out.name}__wanted" for out in self.info.outputs]
        outputs = [self.info.outputs[index] for index in self.returned]
        results = ", ".join(f"Tensor{marks.get(o.alias, '')}{_brackets(o)}" for o in outputs)
        return f"{self.name}({', '.join(parameters)}) -> ({results})"

    def alias_marks(self) -> dict[int, str]:
        """By the index of an argument."""
        outputs = self.info.outputs
        if self.is_mutable:
            return {index: f"(a{index}!)" for index in written_args(self.info)}
        return {o.alias: f"(a{o.alias})" for o in outputs} if self.form is Form.ALIASING else {}

    def layout(self) -> tuple[list[Any], list[Any], list[Any]]:
        """The arguments, masks and outputs, for a _native.Kernel."""
        written = written_args(self.info)
        args = [
            (
                arg.name,
                _VALUES[_item_type(arg)],
                bool(_brackets(arg)) or _item_type(arg) == "int[1]",
                is_optional(arg),
                index in written,
            )
            for index, arg in enumerate(self.info.args)
        ]
        outputs = [
            (output.name, self._role(index), bool(output.flags & LIST))
            for index, output in enumerate(self.info.outputs)
        ]
        masks = [(name, _VALUES["bool"], is_list, False, False) for name, _, is_list in outputs]
        return args, masks if self.form is Form.MASKED else [], outputs

    def _role(self, index: int) -> int:
        if index in self.returned:
            return _MASKED if self.form is Form.MASKED else _RETURNED
        return _IN_PLACE if self.form is Form.WRITING else _SKIPPED


def written_args(info: OpInfo) -> list[int]:
    return [output.alias for output in info.outputs if output.flags & INPLACE]


def scalar_args(info: OpInfo) -> list[int]:
    return [index for index, arg in enumerate(info.args) if _item_type(arg) == "Scalar"]


def default_of(arg: ArgInfo) -> Any:
    """As torch passes such an argument."""
    if arg.default is None:
        return None
    if arg.type_name == "DataType":
        return getattr(torch, arg.default)
    if arg.type_name == "Place":
        return torch.device(arg.default)
    return list(arg.default) if isinstance(arg.default, tuple) else arg.default


def _item_type(arg: ArgInfo) -> str:
    return _TYPES[arg.type_name.removesuffix("[]")]


def _brackets(arg: ArgInfo) -> str:
    return "[]" if arg.type_name.endswith("[]") else ""


def is_optional(arg: ArgInfo) -> bool:
    """None stands for an absent tensor, no dtype or device, or a default that has no literal."""
    if arg.is_tensor:
        return bool(arg.flags & OPTIONAL)
    return arg.type_name in ("DataType", "Place") or (arg.has_default and not _literal(arg))


def _literal(arg: ArgInfo) -> str:
    """The default in the grammar of torch's schemas, or nothing if that can't say it."""
    kind, default = _item_type(arg), arg.default
    is_list = isinstance(default, tuple)
    if default is None or kind == "ScalarType" or (is_list and kind in ("str", "Scalar")):
        return ""
    if kind == "Device":
        return "" if default == "cpu" else f'"{default}"'
    if kind == "str":
        is_plain = default.isascii() and default.isprintable() and not {'"', "\\"} & set(default)
        return f'"{default}"' if is_plain else ""
    numbers = default if is_list else [default]
    if any(isinstance(number, complex) or not math.isfinite(number) for number in numbers):
        return ""
    text = ", ".join(repr(float(number) if kind == "float" else number) for number in numbers)
    return f"[{text}]" if is_list else text
