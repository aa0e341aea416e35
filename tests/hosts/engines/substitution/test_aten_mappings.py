"""PyTorch's own samples for each mapped op, with no comparison to protect a wrong mapping."""

import pytest
import torch
from torch.testing import assert_close

from opdock._substitution import mapped_types
from opdock.torch import substitute

# The OpInfo that reaches each mapped op, and whether it does so in its backward pass.
OP_INFOS = {
    "add.Tensor": "add",
    "sub.Tensor": "sub",
    "mul.Tensor": "mul",
    "div.Tensor": "div",
    "pow.Tensor_Scalar": "square",
    "mean.dim": "mean",
    "mv": "mv",
    "mm": "mm",
    "bmm": "bmm",
    "addmm": "nn.functional.linear",
    "linear": "nn.functional.linear",
    "relu": "nn.functional.relu",
    "silu": "nn.functional.silu",
    "silu_backward": "nn.functional.silu",
    "gelu": "nn.functional.gelu",
    "gelu_backward": "nn.functional.gelu",
    "_softmax": "softmax",
    "_softmax_backward_data": "_softmax_backward_data",
    "layer_norm": "nn.functional.layer_norm",
    "rms_norm": "nn.functional.rms_norm",
    "scaled_dot_product_attention": "nn.functional.scaled_dot_product_attention",
    "cat": "cat",
    "embedding": "nn.functional.embedding",
}
# The samples of these have few calls that are mapped, so they come on top.
MORE = {"addmm": ["addmm"], "mm": ["matmul"], "bmm": ["matmul"], "pow.Tensor_Scalar": ["pow"]}
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


@pytest.fixture(scope="module")
def op_db():
    """The import freezes torch.backends' flags, which other tests set."""
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    return op_db


def run(info, sample, has_backward):
    """The results, or the error."""
    torch.manual_seed(0)
    try:
        if not has_backward:
            with torch.no_grad():
                return info(sample.input, *sample.args, **sample.kwargs)
        x = sample.input.detach().requires_grad_()
        y = info(x, *sample.args, **sample.kwargs)
        return torch.autograd.grad(y, x, torch.randn_like(y))[0]
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        return error


def samples_of(info):
    for dtype in [*TOLERANCES, torch.int32, torch.complex64]:
        if dtype in info.supported_dtypes("cpu"):
            for sample in info.sample_inputs("cpu", dtype):
                yield sample
                yield sample.noncontiguous()
            if dtype == torch.float32:
                yield from info.reference_inputs("cpu", dtype)
    if info.error_inputs_func:
        yield from (each.sample_input for each in info.error_inputs("cpu"))


def test_each_mapped_op_has_samples():
    assert set(OP_INFOS) >= set(mapped_types("aten")) - {"convolution", "silu_", "bernoulli"}


@pytest.mark.filterwarnings("ignore::UserWarning", "error::opdock.Warning")
@pytest.mark.parametrize("op", OP_INFOS)
def test_pytorchs_samples_give_the_same_values_strides_and_errors(op_db, served, op):
    names = [OP_INFOS[op], *MORE.get(op, [])]
    cases = [(info, x) for info in op_db if info.name in names for x in samples_of(info)]
    has_backward = op.endswith("_backward")
    expected = [run(info, sample, has_backward) for info, sample in cases]
    with substitute(f"aten::{op}", "always", verify=False) as substitution:
        # An error is then met by a kernel that has served, with no trial to raise it first.
        cases_again = sorted(
            zip(cases, expected, strict=True), key=lambda x: isinstance(x[1], Exception)
        )
        for (info, sample), wanted in cases_again:
            run(info, sample, has_backward)
            result = run(info, sample, has_backward)
            if isinstance(wanted, Exception):
                assert (type(result), str(result)) == (type(wanted), str(wanted))
                continue
            tolerance = TOLERANCES.get(wanted.dtype, 1e-4)
            scale = (
                wanted.nan_to_num(0, 0, 0).abs().max().item()
                if wanted.numel() and wanted.is_floating_point()
                else 0
            )
            assert_close(
                result,
                wanted,
                rtol=tolerance,
                atol=tolerance * max(scale, 1) / 10,
                equal_nan=True,
                check_stride=True,
                msg=lambda text, sample=sample: f"{sample.summary()}: {text}",
            )
    report = substitution.report()
    assert served(report)[f"aten::{op}"] >= 8
    # No call that a mapping has accepted was one that PyTorch refuses.
    assert not [row for row in report.rows if "the engine refuses" in row.reason]


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_rms_norm_has_pytorchs_default_epsilon(dtype):
    x = torch.randn(4, 32, dtype=dtype) * (1e-8 if dtype == torch.float64 else 3e-4)
    expected = torch.nn.functional.rms_norm(x, [32])
    with substitute(policy="always", verify=False):
        assert_close(torch.nn.functional.rms_norm(x, [32]), expected)
