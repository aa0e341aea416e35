#include "standard/axes.h"
#include "standard/elements.h"
#include "standard/loops/copy.h"
#include "standard/loops/reduce.h"
#include "standard_ops.h"

#include <algorithm>

namespace standard_ops {
namespace {

using Repeats = Span<const int64_t>;

// Shapes and repeats are aligned at their ends, so axes count from there: -1 is the last.
int64_t from_end(Span<const int64_t> values, int axis, int64_t otherwise) {
  const int64_t index = static_cast<int64_t>(values.size()) + axis;
  return index >= 0 ? values[index] : otherwise;
}

// Each axis of the result is two: which copy, and where in that copy.
void tile(Context& ctx, StridedIn<void> x, Repeats repeats, Out<void> out) {
  StridedLoop<2> loop;
  for (int axis = -out.rank(); axis < 0; ++axis) {
    const int64_t size = from_end(x.shape(), axis, 1);
    loop.add_axis(from_end(repeats, axis, 1), {size * out.stride(axis), 0});
    loop.add_axis(size, {out.stride(axis), from_end(x.strides(), axis, 0)});
  }
  copy(ctx, x.dtype(), loop, out.data(), x.data());
}

template <class T>
void tile_grad(Context& ctx, StridedIn<T> out_grad, Repeats repeats, Out<T> x_grad) {
  Reduction reduction;
  for (int axis = -out_grad.rank(); axis < 0; ++axis) {
    const int64_t size = from_end(x_grad.shape(), axis, 1);
    reduction.add_axis(from_end(repeats, axis, 1), size * out_grad.stride(axis), true);
    reduction.add_axis(size, out_grad.stride(axis), false);
  }
  write_sums(ctx, x_grad.dtype(), reduction, out_grad.data(), 1, x_grad.data());
}

}  // namespace

// Repeats of [4, 1, 3] for a matrix give "d0 !d1 -> 4 d0 (3 d1)".
void tile_rule(RuleWriter& rule, Meta x, Repeats repeat_times) {
  require(repeat_times.size() <= OPDOCK_MAX_RANK, "repeat_times has ", repeat_times.size(),
          " counts, but the limit is ", OPDOCK_MAX_RANK);
  require(std::ranges::all_of(repeat_times,
                              [](int64_t count) { return count >= 0 || is_unknown(count); }),
          "repeat_times ", repeat_times, " has a negative count");
  const int rank = x.rank();
  AxisSet repeated;
  for (int i = 0; i < rank; ++i) repeated[i] = from_end(repeat_times, i - rank, 1) != 1;
  rule << Factors{rank, repeated} << " ->";
  for (int i = std::min(rank - static_cast<int>(repeat_times.size()), 0); i < rank; ++i) {
    const int64_t count = from_end(repeat_times, i - rank, 1);
    if (is_unknown(count)) {
      rule << " _";
    } else if (i < 0) {
      rule << ' ' << count;
    } else if (repeated[i]) {
      rule << " (" << count << " d" << i << ')';
    } else {
      rule << " d" << i;
    }
  }
}

void tile_kernels(KernelSet& kernels) { kernels.add(tile); }

void tile_grad_kernels(KernelSet& kernels) {
  kernels.add(InexactTypes{}, [](auto t) { return &tile_grad<decltype(t)>; });
}

}  // namespace standard_ops
