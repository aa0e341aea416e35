#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

#include <algorithm>
#include <cstdlib>

#include "shared.h"

namespace {

namespace ffi = tvm::ffi;

constexpr DLDataType float32{kDLFloat, 32, 1};

struct Malloc {
  // NOLINTBEGIN(readability-identifier-naming): TVM FFI calls them by these names.
  void AllocData(DLTensor* tensor) { tensor->data = std::malloc(ffi::GetDataSize(*tensor)); }
  void FreeData(DLTensor* tensor) { std::free(tensor->data); }
  // NOLINTEND(readability-identifier-naming)
};

ffi::Tensor empty(ffi::ShapeView shape) {
  return ffi::Tensor::FromNDAlloc(Malloc(), shape, float32, DLDevice{kDLCPU, 0});
}

float* data(const ffi::TensorView& tensor) { return static_cast<float*>(tensor.data_ptr()); }

// NOLINTBEGIN(performance-unnecessary-value-param): TVM FFI passes views by value.
void unchecked_kernel(ffi::TensorView x, ffi::TensorView w, double bias, ffi::TensorView out) {
  scale_rows(data(x), data(w), bias, data(out), x.numel(), w.numel());
}

// The checks that an author must write by hand, for what opdock's rule and signature say.
void checked_kernel(ffi::TensorView x, ffi::TensorView w, double bias, ffi::TensorView out) {
  for (const ffi::TensorView* tensor : {&x, &w, &out}) {
    TVM_FFI_ICHECK(tensor->dtype() == float32 && tensor->device().device_type == kDLCPU &&
                   tensor->IsContiguous());
  }
  TVM_FFI_ICHECK(x.ndim() > 0 && w.ndim() == 1 && x.size(x.ndim() - 1) == w.size(0));
  TVM_FFI_ICHECK(std::ranges::equal(x.shape(), out.shape()));
  unchecked_kernel(x, w, bias, out);
}

ffi::Tensor allocating_kernel(ffi::TensorView x, ffi::TensorView w, double bias) {
  ffi::Tensor out = empty(x.shape());
  checked_kernel(x, w, bias, out);
  return out;
}
// NOLINTEND(performance-unnecessary-value-param)

// Functions come from the registry, so that the compiler can't see through the call.
struct Operands {
  template <class Kernel>
  explicit Operands(Kernel kernel) {
    *data(x) = 2;
    *data(w) = 3;
    ffi::Function::SetGlobal("calls.scale_rows", ffi::Function::FromTyped(kernel), true);
    op = ffi::Function::GetGlobalRequired("calls.scale_rows");
  }

  ffi::Tensor x = empty(ffi::Shape{1});
  ffi::Tensor w = empty(ffi::Shape{1});
  ffi::Tensor out = empty(ffi::Shape{1});
  ffi::Function op;
};

double time_with_output(int64_t count, const Operands& o) {
  const float* result = data(o.out);
  return time_calls(count, [&] {
    o.op(o.x, o.w, 1.0, o.out);
    return *result;
  });
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(scale_rows, checked_kernel)

TIMED given(int64_t count) { return time_with_output(count, Operands(checked_kernel)); }

TIMED unchecked(int64_t count) { return time_with_output(count, Operands(unchecked_kernel)); }

TIMED allocating(int64_t count) {
  const Operands o(allocating_kernel);
  return time_calls(count, [&] {
    const auto out = o.op(o.x, o.w, 1.0).cast<ffi::Tensor>();
    return *data(out);
  });
}
