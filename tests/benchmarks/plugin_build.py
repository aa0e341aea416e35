"""How long a plugin takes to compile and how large it is, beside the same op for other hosts."""

import argparse
import shlex
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

SAMPLES = Path(__file__).resolve().parents[2] / "samples"
RMS_NORM = SAMPLES / "rms_norm/rms_norm.cc"

# The peers get the forward pass for float32 alone, where the sample has two dtypes and a gradient.
LOOP = """
#include <cmath>
#include <cstdint>
static void rows(const float* x, const float* w, float* y, int64_t n, int64_t c, double epsilon) {
  for (int64_t i = 0; i < n; ++i, x += c, y += c) {
    double sum = 0;
    for (int64_t j = 0; j < c; ++j) sum += double(x[j]) * x[j];
    const double scale = 1 / std::sqrt(sum / c + epsilon);
    for (int64_t j = 0; j < c; ++j) y[j] = x[j] * scale * w[j];
  }
}
"""
TORCH = """
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>
static at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& w, double epsilon) {
  at::Tensor y = at::empty_like(x);
  const int64_t c = x.size(-1);
  rows(x.data_ptr<float>(), w.data_ptr<float>(), y.data_ptr<float>(), x.numel() / c, c, epsilon);
  return y;
}
TORCH_LIBRARY(sample, m) { m.def("rms_norm", rms_norm); }
"""
TVM_FFI = """
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>
using tvm::ffi::TensorView;
static void rms_norm(TensorView x, TensorView w, double epsilon, TensorView y) {
  const int64_t c = w.numel();
  rows(static_cast<float*>(x.data_ptr()), static_cast<float*>(w.data_ptr()),
       static_cast<float*>(y.data_ptr()), x.numel() / c, c, epsilon);
}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(rms_norm, rms_norm);
"""


def commands(folder, with_peers):
    cflags = shlex.split(subprocess.check_output(["opdock", "config", "--cflags"], text=True))
    yield "rms_norm sample, g++", ["g++", "-std=c++17", *cflags, RMS_NORM]
    yield "rms_norm sample, clang++", ["clang++", "-std=c++17", *cflags, RMS_NORM]
    yield "plain C sample, gcc", ["gcc", "-std=c11", *cflags, SAMPLES / "plain_c/leaky_relu.c"]
    if not with_peers:
        return
    import tvm_ffi.libinfo
    from torch.utils import cpp_extension

    for name, text, includes in (
        ("TVM FFI", TVM_FFI, tvm_ffi.libinfo.include_paths()),
        ("PyTorch", TORCH, cpp_extension.include_paths()),
    ):
        source = folder / f"{name}.cc"
        source.write_text(LOOP + text)
        flags = ["-fvisibility=hidden", *(f"-I{path}" for path in includes)]
        yield f"{name}, g++", ["g++", "-std=c++17", *flags, source]


def measure(command, plugin, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run([*command, "-O2", "-shared", "-fPIC", "-o", plugin], check=True)
        seconds.append(time.perf_counter() - start)
    subprocess.run(["strip", plugin], check=True)
    return statistics.median(seconds), plugin.stat().st_size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    print("| Plugin | Seconds | Times the first | Stripped, kB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        first = None
        for name, command in commands(Path(folder), not options.no_peers):
            seconds, size = measure(command, Path(folder) / "plugin.so", options.repeats)
            first = first or seconds
            print(f"| {name} | {seconds:.2f} | {seconds / first:.2f} | {size / 1e3:.1f} |")


if __name__ == "__main__":
    main()
