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

std::tuple<at::Tensor, at::Tensor> gradient(const at::Tensor& x, const at::Tensor& w,
                                            const at::Tensor& out_grad) {
  TORCH_CHECK(x.is_contiguous() && w.is_contiguous() && out_grad.is_contiguous());
  TORCH_CHECK(w.dim() == 1 && x.size(-1) == w.size(0) && out_grad.sizes() == x.sizes());
  const at::Tensor x_grad = at::empty(x.sizes(), x.options());
  const at::Tensor w_grad = at::empty(w.sizes(), w.options());
  scale_rows_grad(x.const_data_ptr<float>(), w.const_data_ptr<float>(),
                  out_grad.const_data_ptr<float>(), x_grad.mutable_data_ptr<float>(),
                  w_grad.mutable_data_ptr<float>(), x.numel(), w.numel());
  return {x_grad, w_grad};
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

TORCH_LIBRARY(native_calls, library) {
  library.def("scale_rows(Tensor x, Tensor w, float bias) -> Tensor");
  library.def("scale_rows_into(Tensor x, Tensor w, float bias, Tensor(a!) out) -> ()");
  library.impl("scale_rows", c10::kCPU, TORCH_FN(kernel));
  library.impl("scale_rows_into", c10::kCPU, TORCH_FN(kernel_into));
  // pytorch.py gives this one a gradient.
  library.def("trained_scale_rows(Tensor x, Tensor w, float bias) -> Tensor");
  library.def("scale_rows_grad(Tensor x, Tensor w, Tensor out_grad) -> (Tensor, Tensor)");
  library.impl("trained_scale_rows", c10::kCPU, TORCH_FN(kernel));
  library.impl("scale_rows_grad", c10::kCPU, TORCH_FN(gradient));
}

TIMED given(int64_t count) {
  const Operands o;
  const auto op = find<decltype(kernel_into)>("native_calls::scale_rows_into");
  const float* result = o.out.const_data_ptr<float>();
  return time_calls(count, [&] {
    op.call(o.x, o.w, 1.0, o.out);
    return *result;
  });
}

TIMED allocating(int64_t count) {
  const Operands o;
  const auto op = find<decltype(kernel)>("native_calls::scale_rows");
  return time_calls(count, [&] { return *op.call(o.x, o.w, 1.0).const_data_ptr<float>(); });
}
