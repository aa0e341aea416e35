"""Mamba's selective scan on a CPU, for the transformers library."""

from __future__ import annotations

import functools
from typing import Any

import torch

import opdock.torch  # noqa: F401 (it fills in torch.ops)


def selective_scan(
    x: torch.Tensor,
    step: torch.Tensor,
    a: torch.Tensor,
    b: torch.Tensor,
    c: torch.Tensor,
    skip: torch.Tensor,
    z: torch.Tensor,
    step_bias: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The gated output and the last state. As in transformers, time is the last axis."""
    ops, dtype = torch.ops.mamba, torch.promote_types(x.dtype, torch.float32)
    x, step, b, c, z = (tensor.transpose(1, 2).to(dtype) for tensor in (x, step, b, c, z))
    x = x.contiguous()
    y, state = ops.scan(x, ops.step_size(step.contiguous(), step_bias), a.to(dtype), b, c)
    return ops.gate(y, x, skip, z).transpose(1, 2), state


def enable() -> None:
    """Has every Mamba model of transformers use it, in place of the loop in Python."""
    from transformers.models.mamba import modeling_mamba

    fallback = modeling_mamba.mamba_selective_scan

    @functools.wraps(fallback)
    def scan(*tensors: torch.Tensor, **options: Any) -> Any:
        more = [options.get(name) for name in ("D", "z", "delta_bias")]
        is_usual = len(tensors) == 5 and all(tensor is not None for tensor in more)
        if not (is_usual and options.get("delta_softplus") and tensors[0].is_cpu):
            return fallback(*tensors, **options)
        output, state = selective_scan(*tensors, *more)
        return (output, state) if options.get("return_last_state") else output

    modeling_mamba.mamba_selective_scan = scan
