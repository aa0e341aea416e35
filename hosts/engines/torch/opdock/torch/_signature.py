"""The ops of torch's that stand for one of opdock's, as ../../native/declaration.h has them."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from opdock._schema import INPLACE, OPTIONAL, ArgInfo, OpInfo
from opdock.torch._native import Declaration

_SCALAR_TYPES = ("Scalar", "Scalar(float)", "Scalar(double)")


class Form(enum.Enum):
    PLAIN, ALIASING, MASKED, WRITING, COPYING = range(5)


@dataclass(frozen=True)
class Signature:
    info: OpInfo
    declaration: Declaration
    form: Form
    # A carrier is the hidden op through which a Python kernel reaches the native one.
    is_carrier: bool = False
    # The schema's digest, or empty for the first schema that the op has had in this process.
    digest: str = ""
    # Whether it is the twin that an AOTInductor package calls.
    is_twin: bool = False

    @property
    def namespace(self) -> str:
        return self.declaration.namespace

    @cached_property
    def name(self) -> str:
        ending = "__carrier" if self.is_carrier else ""
        return self.declaration.name(self.form.value, self.digest, self.is_twin) + ending

    @property
    def stable_name(self) -> str:
        """The same for each schema of the op."""
        return self.renamed("").name

    def renamed(self, digest: str) -> Signature:
        return replace(self, digest=digest)

    @cached_property
    def returned(self) -> list[int]:
        """The indices of the outputs that this form returns."""
        return self.declaration.returned(self.form.value)

    def schema(self) -> str:
        rest = self.declaration.schema(self.form.value, self.is_carrier, self.is_twin)
        return self.name + rest


def written_args(info: OpInfo) -> list[int]:
    return [output.alias for output in info.outputs if output.flags & INPLACE]


def scalar_args(info: OpInfo) -> list[int]:
    types = [arg.type_name.removesuffix("[]") for arg in info.args]
    return [index for index, name in enumerate(types) if name in _SCALAR_TYPES]


def to_twin(arg: ArgInfo, value: Any) -> Any:
    """An argument as the twin takes it, where None no longer stands for a list's default."""
    if value is None:
        return default_of(arg) if _is_list(arg) else None
    return str(value).removeprefix("torch.") if arg.type_name == "DataType" else value


def from_twin(arg: ArgInfo, value: Any) -> Any:
    if value is None:
        return [] if _is_list(arg) and not arg.flags & OPTIONAL else None
    return getattr(torch, value) if arg.type_name == "DataType" else value


def _is_list(arg: ArgInfo) -> bool:
    return arg.type_name.endswith("[]") or arg.type_name == "IntArray"


def default_of(arg: ArgInfo) -> Any:
    """As torch passes such an argument."""
    if arg.default is None:
        return None
    if arg.type_name == "DataType":
        return getattr(torch, arg.default)
    if arg.type_name == "Place":
        return torch.device(arg.default)
    return list(arg.default) if isinstance(arg.default, tuple) else arg.default
