"""Casts an op's inputs under torch.autocast, as its property `autocast` asks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from opdock.torch._values import each

DISPATCH_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}


def call_with_casts(device: str, policy: str, call: Callable[..., Any], *args: Any) -> Any:
    """As for torch's own ops, float64 tensors and those of other devices stay as they are."""
    dtype = torch.float32 if policy == "float32" else torch.get_autocast_dtype(device)

    def cast(value: Any) -> Any:
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        is_eligible = is_float and value.dtype != torch.float64 and value.device.type == device
        return value.to(dtype) if is_eligible else value

    torch.set_autocast_enabled(device, False)
    try:
        return call(*(each(cast, arg) for arg in args))
    finally:
        torch.set_autocast_enabled(device, True)
