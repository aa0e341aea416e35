#include "common/coefficients.h"
#include "standard/axes.h"
#include "standard/loops/parallel.h"
#include "standard_ops.h"

#include <algorithm>

namespace standard_ops {
namespace {

template <class T>
void full(Context& ctx, Scalar value, Out<T> out) {
  const T element = fill_value<T>(value);
  parallel_items(ctx, out.numel(), 1, [&](int64_t begin, int64_t end) {
    std::fill(out.data() + begin, out.data() + end, element);
  });
}

}  // namespace

void full_infer(InferContext& /*ctx*/, Span<const int64_t> shape, MetaOut out) {
  out.set_rank(static_cast<int64_t>(shape.size()));
  for (int axis = 0; axis < out.rank(); ++axis) {
    if (is_unknown(shape[axis])) continue;
    require(shape[axis] >= 0, "shape ", shape, " has a negative size");
    out.set_dim(axis, shape[axis]);
  }
}

void full_kernels(KernelSet& kernels) {
  kernels.add(AllTypes{}, [](auto t) { return &full<decltype(t)>; });
}

}  // namespace standard_ops
