// The rules and kernels of the ops in ops.yaml that Paddle has and the standard ops lack.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <vector>

#include "common/einsum/equation.h"
#include "compat_ops.h"

namespace compat_ops {
namespace {

using namespace opdock;

using Ints = Span<const int64_t>;
using Cuda = DeviceContext<OPDOCK_DEVICE_CUDA>;

void copy_shape(const Meta& x, const MetaOut& out) {
  if (!x.has_rank()) return;
  out.set_rank(x.rank());
  for (int i = 0; i < x.rank(); ++i) out.set_dim(i, x.dim(i));
}

template <class Context>
void add_n(Context& ctx, List<StridedIn<void>> x, Out<void> out) {
  if (x.size() == 1) return ctx.call("cast", {x[0], out.dtype()}, out);
  ctx.call("add", {x[0], x[1]}, out);
  for (size_t i = 2; i < x.size(); ++i) ctx.call("add", {out, x[i]}, out);
}

template <class Context>
void einsum_with_xshape(Context& ctx, List<StridedIn<void>> x, const std::string& equation,
                        std::optional<Out<void>> out, List<std::optional<Out<void>>> xshape) {
  std::vector<Value> operands(x.size());
  for (size_t i = 0; i < x.size(); ++i) operands[i] = x[i];
  std::array<Value, 2> results{out ? Value(*out) : Value::skip(), Value::skip()};
  ctx.call("einsum", {Value::list(operands), equation}, Span<Value>(results));
  for (size_t i = 0; i < xshape.size(); ++i) {
    if (xshape[i]) ctx.call("cast", {x[i], x[i].dtype()}, *xshape[i]);
  }
}

template <class Context>
void full_like(Context& ctx, Scalar value, Out<void> out) {
  ctx.call("full", {out.shape(), value, out.dtype(), ctx.device()}, out);
}

void int_array(Context& /*ctx*/, Ints value, Out<int64_t> out) {
  std::ranges::copy(value, out.data());
}

template <class Context>
void integer_scale(Context& ctx, StridedIn<void> x, Scalar scale, Scalar bias,
                   bool bias_after_scale, Out<void> out) {
  const auto whole = [](Scalar number) {
    return number.is_float() ? Value(std::trunc(number.to<double>())) : Value(number);
  };
  ctx.call("scale", {x, whole(scale), whole(bias), bias_after_scale}, out);
}

// 1 where x is positive and 0 elsewhere, in the dtype of x.
template <class Context>
auto step(Context& ctx, StridedIn<void> x) {
  const auto zero = ctx.template call<void>("full", {Ints(), 0, x.dtype(), ctx.device()});
  const auto is_positive = ctx.template call<void>("greater_than", {x, zero});
  return ctx.template call<void>("cast", {is_positive, x.dtype()});
}

// relu_grad selects where a product would keep the NaN.
template <class Context>
void relu_without_nan(Context& ctx, StridedIn<void> x, Out<void> out) {
  ctx.call("relu_grad", {step(ctx, x), x}, out);
}

template <class Context>
void relu_grad_by_product(Context& ctx, StridedIn<void> out, StridedIn<void> out_grad,
                          Out<void> x_grad) {
  ctx.call("multiply", {step(ctx, out), out_grad}, x_grad);
}

template <class Context>
void mean_in_float32(Context& ctx, StridedIn<void> x, Ints axis, bool keepdim, Out<void> out) {
  require(x.numel() > 0, "no integer is the mean of nothing");
  const auto floats = ctx.template call<void>("cast", {x, dtype_of<float>()});
  ctx.call("cast", {ctx.template call<void>("mean", {floats, axis, keepdim}), x.dtype()}, out);
}

template <class Context>
void max_grad_to_ties(Context& ctx, StridedIn<void> x, StridedIn<void> out,
                      StridedIn<void> out_grad, Ints axis, bool keepdim, Out<void> x_grad) {
  const auto call = [&](const char* op, std::initializer_list<Value> args) {
    return ctx.template call<void>(op, args);
  };
  const auto number = [&](int value) {
    return call("full", {Ints(), value, x.dtype(), ctx.device()});
  };
  const auto maximum = call("sum_grad", {x, out, axis, keepdim});  // broadcast to the shape of x
  // Nothing equals NaN. Otherwise an element equals the maximum unless it is less.
  const auto is_number = call(
      "add", {call("less_than", {maximum, number(1)}), call("greater_than", {maximum, number(0)})});
  const auto is_equal = call("greater_than", {is_number, call("less_than", {x, maximum})});
  ctx.call("multiply", {call("sum_grad", {x, out_grad, axis, keepdim}), is_equal}, x_grad);
}

}  // namespace

void add_n_infer(InferContext& /*ctx*/, List<Meta> x, MetaOut out) {
  require(!x.empty(), "x is empty, but must have at least one tensor");
  for (const Meta& term : x) {
    require(term.dtype() == x[0].dtype(), "x holds ", x[0].dtype(), " and ", term.dtype(),
            ", but must have one dtype");
    if (!term.has_rank() || !x[0].has_rank()) continue;
    bool fits = term.rank() == x[0].rank();
    for (int i = 0; fits && i < term.rank(); ++i) fits = may_equal(term.dim(i), x[0].dim(i));
    require(fits, "x holds the shapes ", x[0], " and ", term, ", but must have one shape");
  }
  copy_shape(x[0], out);
  out.share_lod(x[0]);
}

// The kernel's call of einsum checks that the sizes agree.
void einsum_with_xshape_infer(InferContext& /*ctx*/, List<Meta> x, std::string_view equation,
                              MetaOut out, List<MetaOut> xshape) {
  const einsum::Equation parsed(equation, x.size());
  for (size_t i = 0; i < x.size(); ++i) copy_shape(x[i], xshape[i]);
  // By label and, for the axes of the ellipsis, by the distance from its end.
  std::map<std::pair<einsum::Label, int>, Dim> sizes;
  int ellipsis_rank = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    if (!x[i].has_rank()) return;
    const int rank = parsed.ellipsis_rank(i, x[i].rank());
    ellipsis_rank = std::max(ellipsis_rank, rank);
    int axis = 0;
    for (const einsum::Label label : parsed.operand(i)) {
      for (int left = label == einsum::ellipsis ? rank : 1; left > 0; --left, ++axis) {
        const Dim given = x[i].dim(axis);
        Dim& size = sizes.try_emplace({label, left}, 1).first->second;
        const auto is_one = [](const Dim& dim) { return equal(dim, 1) == Truth::yes; };
        if (!is_one(given) && (is_one(size) || given.is_number())) size = given;
      }
    }
  }
  std::vector<Dim> dims;
  for (const einsum::Label label : parsed.output()) {
    for (int left = label == einsum::ellipsis ? ellipsis_rank : 1; left > 0; --left) {
      dims.push_back(sizes.at({label, left}));
    }
  }
  out.set_shape({dims.data(), dims.size()});
}

void full_like_infer(InferContext& /*ctx*/, Meta x, DType dtype, MetaOut out) {
  copy_shape(x, out);
  out.set_dtype(dtype ? dtype : x.dtype());
}

void int_array_infer(InferContext& /*ctx*/, Ints value, MetaOut out) {
  out.set_shape({Dim(std::ssize(value))});
}

void max_grad_to_ties_infer(InferContext& /*ctx*/, Meta x, MetaOut x_grad) {
  copy_shape(x, x_grad);
}

void add_n_kernels(KernelSet& kernels) { kernels.add(add_n<Context>).add(add_n<Cuda>); }

void einsum_with_xshape_kernels(KernelSet& kernels) {
  kernels.add(einsum_with_xshape<Context>).add(einsum_with_xshape<Cuda>);
}

void full_like_kernels(KernelSet& kernels) { kernels.add(full_like<Context>).add(full_like<Cuda>); }

void int_array_kernels(KernelSet& kernels) { kernels.add(int_array); }

void integer_scale_kernels(KernelSet& kernels) {
  kernels.add(integer_scale<Context>).add(integer_scale<Cuda>);
}

void relu_without_nan_kernels(KernelSet& kernels) {
  kernels.add(relu_without_nan<Context>).add(relu_without_nan<Cuda>);
}

void relu_grad_by_product_kernels(KernelSet& kernels) {
  kernels.add(relu_grad_by_product<Context>).add(relu_grad_by_product<Cuda>);
}

void mean_in_float32_kernels(KernelSet& kernels) {
  kernels.add(mean_in_float32<Context>).add(mean_in_float32<Cuda>);
}

void max_grad_to_ties_kernels(KernelSet& kernels) {
  kernels.add(max_grad_to_ties<Context>).add(max_grad_to_ties<Cuda>);
}

}  // namespace compat_ops
