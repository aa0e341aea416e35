// sum, mean and max, and their gradients.
#include <algorithm>
#include <array>
#include <limits>
#include <optional>

#include "cuda/copy.h"
#include "cuda/kernels.h"
#include "cuda/range.h"
#include "cuda/reduction/maxima.h"
#include "cuda/reduction/sweep.h"

namespace opdock::cuda {
namespace {

using Axes = Span<const int64_t>;
using einsum::Contraction;

// The strides with which a row-major result is seen in the shape of x: zero on the reduced axes.
class Spread {
 public:
  Spread(const TensorView& x, Axes axes) : rank_(x.rank()) {
    std::array<bool, OPDOCK_MAX_RANK> is_named{};
    for (const int64_t axis : axes) is_named[normalize_axis(axis, std::max(rank_, 1))] = true;
    int64_t stride = 1;
    for (int i = rank_ - 1; i >= 0; --i) {
      const bool is_reduced = axes.empty() || is_named[i];
      strides_[i] = is_reduced ? 0 : stride;
      (is_reduced ? length_ : stride) *= x.dim(i);
    }
  }

  Span<const int64_t> strides() const { return {strides_.data(), static_cast<size_t>(rank_)}; }
  // How many elements go into each result.
  double length() const { return static_cast<double>(length_); }

 private:
  int rank_;
  int64_t length_ = 1;
  std::array<int64_t, OPDOCK_MAX_RANK> strides_;
};

Contraction contraction_of(Span<const int64_t> shape, Span<const int64_t> a, Span<const int64_t> c,
                           std::optional<Span<const int64_t>> b = {}) {
  Contraction step{.has_b = b.has_value()};
  for (size_t i = 0; i < shape.size(); ++i) {
    step.axes.push_back({shape[i], a[i], b ? (*b)[i] : 0, c[i]});
  }
  return step;
}

enum class Reducer { sum, mean, max };

void fill_with_result_of_nothing(const Context& ctx, Reducer reducer, const Out<void>& out) {
  using Limits = std::numeric_limits<double>;
  const double results[] = {0, Limits::quiet_NaN(), -Limits::infinity()};
  AllTypes::visit(out.dtype(), [&]<class T>(T /*type*/) {
    const T result = convert<T>(results[static_cast<int>(reducer)]);
    fill(ctx.stream(), out.numel(), out.dtype(), out.data(), &result);
  });
}

void reduce_any(const Context& ctx, Reducer reducer, const TensorView& x, Axes axes,
                const Out<void>& out) {
  const char* const names[] = {"sum", "mean", "max"};
  const Range range(names[static_cast<int>(reducer)]);
  if (x.numel() == 0) return fill_with_result_of_nothing(ctx, reducer, out);
  const Spread spread(x, axes);
  sweep(ctx, contraction_of(x.shape(), x.strides(), spread.strides()),
        {.dtype = x.dtype(),
         .fold = reducer == Reducer::max ? Fold::max : Fold::sum,
         .divisor = reducer == Reducer::mean ? spread.length() : 1},
        x.raw()->data, nullptr, out.data());
}

template <Reducer Which, class T>
void reduce(Context& ctx, StridedIn<T> x, Axes axes, bool /*keepdim*/, Out<T> out) {
  reduce_any(ctx, Which, x, axes, Out<void>(out.raw()));
}

template <class T>
void sum(Context& ctx, StridedIn<T> x, Axes axes, DType /*dtype*/, bool keepdim, Out<T> out) {
  reduce<Reducer::sum>(ctx, x, axes, keepdim, out);
}

void spread_over(const Context& ctx, const TensorView& x_grad, Axes axes, const void* results) {
  const StridedLoop<2> loop(x_grad.shape(), {x_grad.strides(), Spread(x_grad, axes).strides()});
  copy(ctx.stream(), loop, x_grad.dtype(), x_grad.raw()->data, results);
}

void sum_grad(Context& ctx, In<void> out_grad, Axes axes, bool /*keepdim*/, DType /*dtype*/,
              Out<void> x_grad) {
  const Range range("sum_grad");
  spread_over(ctx, x_grad, axes, out_grad.data());
}

template <class T>
void mean_grad(Context& ctx, In<T> out_grad, Axes axes, bool /*keepdim*/, Out<T> x_grad) {
  const Range range("mean_grad");
  T* const shares = ctx.scratch<T>(out_grad.numel());
  sweep(ctx, {{{.size = out_grad.numel(), .a = 1, .c = 1}}},
        {.dtype = x_grad.dtype(), .divisor = Spread(x_grad, axes).length()}, out_grad.data(),
        nullptr, shares);
  spread_over(ctx, x_grad, axes, shares);
}

template <class T>
void max_grad(Context& ctx, StridedIn<T> x, In<T> out, In<T> out_grad, Axes axes, bool /*keepdim*/,
              Out<T> x_grad) {
  const Range range("max_grad");
  const Spread spread(x, axes);
  const Span<const int64_t> results = spread.strides();
  auto* const counts = ctx.scratch<Wide<T>>(out.numel());
  sweep(ctx, contraction_of(x.shape(), x.strides(), results, results),
        {.dtype = x.dtype(), .fold = Fold::matches, .c_dtype = dtype_of<Wide<T>>()}, x.data(),
        out.data(), counts);
  share_among_maxima(ctx.stream(),
                     {x.shape(), {x_grad.strides(), x.strides(), results, results, results}},
                     x.dtype(), x_grad.data(), x.data(), out.data(), out_grad.data(), counts);
}

}  // namespace

void add_reduction_kernels(PluginBuilder& plugin) {
  constexpr auto inexact = FloatTypes{} + ComplexTypes{};
  plugin.extend("sum").kernels(inexact, [](auto t) { return &sum<decltype(t)>; });
  plugin.extend("mean").kernels(inexact,
                                [](auto t) { return &reduce<Reducer::mean, decltype(t)>; });
  plugin.extend("max").kernels(FloatTypes{},
                               [](auto t) { return &reduce<Reducer::max, decltype(t)>; });
  plugin.extend("sum_grad").kernel(sum_grad, taking("out_grad, axis, keepdim, dtype"));
  plugin.extend("mean_grad")
      .kernels(
          inexact, [](auto t) { return &mean_grad<decltype(t)>; },
          taking("out_grad, axis, keepdim"));
  plugin.extend("max_grad").kernels(FloatTypes{}, [](auto t) { return &max_grad<decltype(t)>; });
}

}  // namespace opdock::cuda
