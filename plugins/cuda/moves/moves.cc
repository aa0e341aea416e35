// The ops that only move or convert elements, in any dtype.
#include "common/coefficients.h"
#include "cuda/copy.h"
#include "cuda/kernels.h"
#include "cuda/range.h"
#include "cuda/summation.h"

namespace opdock::cuda {
namespace {

using Ints = Span<const int64_t>;

// Where the part of a tensor begins that starts at an index along an axis.
void* start_of(const TensorView& tensor, int64_t axis, int64_t index) {
  const auto size = static_cast<int64_t>(tensor.dtype().size());
  return static_cast<char*>(tensor.raw()->data) + index * tensor.stride(axis) * size;
}

void cast(Context& ctx, StridedIn<void> x, StridedOut<void> out) {
  const Range range("cast");
  copy(ctx.stream(), out, x);
}

void full(Context& ctx, Scalar value, DType /*dtype*/, Device /*place*/, Out<void> out) {
  const Range range("full");
  AllTypes::visit(out.dtype(), [&]<class T>(T /*type*/) {
    const T element = fill_value<T>(value);
    fill(ctx.stream(), out.numel(), out.dtype(), out.data(), &element);
  });
}

void transpose(Context& ctx, StridedIn<void> x, Ints perm, StridedOut<void> out) {
  const Range range("transpose");
  StridedLoop<2> loop;
  for (int i = 0; i < x.rank(); ++i) loop.add_axis(out.dim(i), {out.stride(i), x.stride(perm[i])});
  copy(ctx.stream(), loop, x.dtype(), out.data(), x.data());
}

void transpose_grad(Context& ctx, StridedIn<void> out_grad, Ints perm, StridedOut<void> x_grad) {
  const Range range("transpose_grad");
  StridedLoop<2> loop;
  for (int i = 0; i < x_grad.rank(); ++i) {
    loop.add_axis(out_grad.dim(i), {x_grad.stride(perm[i]), out_grad.stride(i)});
  }
  copy(ctx.stream(), loop, x_grad.dtype(), x_grad.data(), out_grad.data());
}

void split(Context& ctx, StridedIn<void> x, int64_t axis, List<StridedOut<void>> sections) {
  const Range range("split");
  int64_t index = 0;
  for (const StridedOut<void> section : sections) {
    // As concat_grad, it gets the dtype of its results from another argument.
    require(section.dtype() == x.dtype(), "out_grad is ", x.dtype(), ", but must be ",
            section.dtype());
    copy(ctx.stream(), loop_over(section, x), x.dtype(), section.data(), start_of(x, axis, index));
    index += section.dim(axis);
  }
}

void concat(Context& ctx, List<StridedIn<void>> sections, int64_t axis, StridedOut<void> out) {
  const Range range("concat");
  int64_t index = 0;
  for (const StridedIn<void> section : sections) {
    copy(ctx.stream(), {section.shape(), {out.strides(), section.strides()}}, out.dtype(),
         start_of(out, axis, index), section.data());
    index += section.dim(axis);
  }
}

// Cuts each axis of `tiled` in two: which copy of `original`, and where in it. The loop has the
// strides of the tensor that is written first.
StridedLoop<2> tile_loop(const TensorView& tiled, const TensorView& original, bool writes_tiled) {
  StridedLoop<2> loop;
  const auto add_axis = [&](int64_t size, int64_t in_tiled, int64_t in_original) {
    if (writes_tiled) return loop.add_axis(size, {in_tiled, in_original});
    loop.add_axis(size, {in_original, in_tiled});
  };
  for (int axis = -tiled.rank(); axis < 0; ++axis) {
    const bool is_new = axis < -original.rank();
    const int64_t size = is_new ? 1 : original.dim(axis);
    add_axis(tiled.dim(axis) / size, size * tiled.stride(axis), 0);
    add_axis(size, tiled.stride(axis), is_new ? 0 : original.stride(axis));
  }
  return loop;
}

void tile(Context& ctx, StridedIn<void> x, Ints /*repeat_times*/, StridedOut<void> out) {
  const Range range("tile");
  copy(ctx.stream(), tile_loop(out, x, true), x.dtype(), out.data(), x.data());
}

template <class T>
void tile_grad(Context& ctx, StridedIn<T> out_grad, Ints /*repeat_times*/, Out<T> x_grad) {
  const Range range("tile_grad");
  if (out_grad.numel() == 0) {
    const T zero = 0;
    return fill(ctx.stream(), x_grad.numel(), x_grad.dtype(), x_grad.data(), &zero);
  }
  sum_into(ctx, tile_loop(out_grad, x_grad, false), x_grad.dtype(), x_grad.data(), out_grad.data());
}

}  // namespace

void add_move_kernels(PluginBuilder& plugin) {
  plugin.extend("cast").kernel(cast, taking("x"));
  plugin.extend("full").kernel(full, taking("value, dtype, place"));
  plugin.extend("transpose").kernel(transpose);
  plugin.extend("transpose_grad").kernel(transpose_grad);
  plugin.extend("split").kernel(split, taking("x, axis"));
  plugin.extend("split_with_num").kernel(split, taking("x, axis"));
  plugin.extend("concat").kernel(concat);
  plugin.extend("concat_grad").kernel(split, taking("out_grad, axis"));
  plugin.extend("tile").kernel(tile);
  FloatTypes::for_each([&]<class T>(T /*type*/) {
    plugin.extend("tile_grad").kernel(tile_grad<T>, taking("out_grad, repeat_times"));
  });
}

}  // namespace opdock::cuda
