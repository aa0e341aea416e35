#include "standard/loops/parallel.h"
#include "standard_ops.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace standard_ops {
namespace {

// Whether T, an integer, holds the value once its fraction is dropped.
template <class T>
bool is_in_range(Scalar value) {
  using Limits = std::numeric_limits<T>;
  if (value.is_integer()) return std::in_range<T>(value.to<int64_t>());
  const double whole = std::trunc(value.to<double>());
  return whole >= Limits::min() && whole < std::ldexp(1.0, Limits::digits);
}

template <class T>
void full(Context& ctx, Scalar value, Out<T> out) {
  require(is_complex<T> || value.to<Complex128>().imag() == 0, "value is complex, but dtype is ",
          out.dtype());
  if constexpr (dtype_of<T>().is_integer()) {
    require(is_in_range<T>(value), "value ", value.to<double>(), " is out of range for ",
            out.dtype());
  }
  const T element = value.to<T>();
  parallel_items(ctx, out.numel(), 1, [&](int64_t begin, int64_t end) {
    std::fill(out.data() + begin, out.data() + end, element);
  });
}

}  // namespace

void full_infer(InferContext& /*ctx*/, Span<const int64_t> shape, MetaOut out) {
  out.set_rank(static_cast<int64_t>(shape.size()));
  for (int axis = 0; axis < out.rank(); ++axis) {
    require(shape[axis] >= 0, "shape ", shape, " has a negative size");
    out.set_dim(axis, shape[axis]);
  }
}

void full_kernels(KernelSet& kernels) {
  kernels.add(AllTypes{}, [](auto t) { return &full<decltype(t)>; });
}

}  // namespace standard_ops
