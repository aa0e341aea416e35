"""Dtypes, devices, paths and the like: from how users write them to how the C API takes them."""

from __future__ import annotations

import functools
import os
from typing import Any

from opdock import _native
from opdock._errors import Error, raise_about

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]

CPU, CUDA = 1, 2
LAYOUTS = (None, "NCHW", "NHWC")

_DTYPES = {
    "bool": (6, 8),
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    "bfloat16": (4, 16),
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    **{f"complex{bits}": (5, bits) for bits in (64, 128)},
}


def dtype_name(dtype: Any) -> str:
    """The name of a dtype that is given as a string, or as NumPy's or an engine's."""
    import numpy

    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        name = str(dtype).removeprefix("torch.")
    elif type(dtype).__module__ == "paddle":
        name = str(dtype).removeprefix("paddle.")
    else:
        name = numpy.dtype(dtype).name if isinstance(dtype, type | numpy.dtype) else ""
    if name not in _DTYPES:
        raise Error(f"expected a dtype, but got {dtype!r}; there are: {', '.join(_DTYPES)}")
    return name


@functools.lru_cache
def parse_dtype(dtype: Any) -> tuple[int, int]:
    """The type code and the bits."""
    return _DTYPES[dtype_name(dtype)]


def device_name(device: Any) -> str:
    """Paddle's places print as "Place(gpu:1)", and other devices as their names."""
    name = str(device)
    return name[6:-1].replace("gpu:", "cuda:") if name.startswith("Place(") else name


@functools.lru_cache
def parse_device(device: Any) -> tuple[int, int]:
    """The type and the index of "cpu", "cuda:1", "device12", or whatever prints as one of those."""
    kind, index = _native.device_named(str(device).encode(errors="backslashreplace"))
    if kind == 0:
        raise Error(f"expected a device, such as 'cpu' or 'cuda:1', but got {device!r}")
    return kind, index


def parse_layout(layout: str | None) -> int:
    name = layout.upper() if isinstance(layout, str) else layout
    if name not in LAYOUTS:
        raise Error(f"the layout must be 'NCHW', 'NHWC' or None, not {layout!r}")
    return LAYOUTS.index(name)


def require_equation(equation: object, function: str) -> None:
    if not isinstance(equation, str):
        kind = type(equation).__name__
        raise Error(f'{function}: expected an equation such as "ij,jk->ik" first, but got {kind}')


def encode_path(path: Path) -> bytes:
    try:
        encoded = os.fsencode(path)
    except (TypeError, ValueError) as error:
        raise_about(f"{path!r} is not a path", error)
    if b"\0" in encoded:
        raise Error(f"{path!r} is not a path: it holds a NUL")
    return encoded
