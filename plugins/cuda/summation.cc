#include "cuda/summation.h"

#include <array>

#include "cuda/copy.h"
#include "cuda/view.h"

namespace opdock::cuda {

bool has_sums(const StridedLoop<2>& loop) {
  for (int i = 0; i < loop.rank(); ++i) {
    if (loop.axis(i).size > 1 && loop.axis(i).strides[0] == 0) return true;
  }
  return false;
}

void sum_into(const Context& ctx, const StridedLoop<2>& loop, DType dtype, void* to,
              const void* from) {
  if (!has_sums(loop)) return copy(ctx.stream(), loop, dtype, to, from);
  View sums(ctx, dtype, to);
  View terms(ctx, dtype, from);
  std::array<int64_t, OPDOCK_MAX_RANK> axes{};
  size_t axis_count = 0;
  for (int i = 0; i < loop.rank(); ++i) {
    const auto& [size, strides] = loop.axis(i);
    terms.add_axis(size, strides[1]);
    if (strides[0] == 0) {
      axes[axis_count++] = i;
    } else {
      sums.add_axis(size, strides[0]);
    }
  }
  ctx.call("sum", {terms, Span<const int64_t>(axes.data(), axis_count)}, sums);
}

}  // namespace opdock::cuda
