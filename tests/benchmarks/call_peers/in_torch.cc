#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include "shared.h"

namespace {

void kernel_into(const at::Tensor& x, const at::Tensor& w, double bias, const at::Tensor& out) {
  TORCH_CHECK(x.is_contiguous() && w.is_contiguous() && out.is_contiguous());
  TORCH_CHECK(w.dim() == 1 && x.size(-1) == w.size(0) && out.sizes() == x.sizes());
  scale_rows(x.const_data_ptr<float>(), w.const_data_ptr<float>(), bias,
             out.mutable_data_ptr<float>(), x.numel(), w.numel());
}

at::Tensor kernel(const at::Tensor& x, const at::Tensor& w, double bias) {
  at::Tensor out = at::empty(x.sizes(), x.options());
  kernel_into(x, w, bias, out);
  return out;
}

template <class Kernel>
auto find(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Kernel>();
}

struct Operands {
  at::Tensor x = at::empty({1}).fill_(2);
  at::Tensor w = at::empty({1}).fill_(3);
  at::Tensor out = at::empty({1});
};

}  // namespace

TORCH_LIBRARY(calls, library) {
  library.def("scale_rows(Tensor x, Tensor w, float bias) -> Tensor");
  library.def("scale_rows_into(Tensor x, Tensor w, float bias, Tensor(a!) out) -> ()");
  library.impl("scale_rows", c10::kCPU, TORCH_FN(kernel));
  library.impl("scale_rows_into", c10::kCPU, TORCH_FN(kernel_into));
}

TIMED given(int64_t count) {
  const Operands o;
  const auto op = find<decltype(kernel_into)>("calls::scale_rows_into");
  const float* result = o.out.const_data_ptr<float>();
  return time_calls(count, [&] {
    op.call(o.x, o.w, 1.0, o.out);
    return *result;
  });
}

TIMED allocating(int64_t count) {
  const Operands o;
  const auto op = find<decltype(kernel)>("calls::scale_rows");
  return time_calls(count, [&] { return *op.call(o.x, o.w, 1.0).const_data_ptr<float>(); });
}
