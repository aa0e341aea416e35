// The rules and kernels of ops.yaml. No kernel touches an element, so each serves any device.
#include <opdock/ext/unknown_values.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <string>
#include <vector>

#include "common/matmul_rule.h"
#include "common/wider_call.h"
#include "compat_ops.h"

namespace compat_ops {
namespace {

using namespace opdock;

using Ints = Span<const int64_t>;
using Cuda = DeviceContext<OPDOCK_DEVICE_CUDA>;

// A tensor's memory in another shape, whose axes are given one by one.
class View : public TensorView {
 public:
  explicit View(const TensorView& tensor)
      : TensorView(&description_), description_(tensor.description()) {
    description_.rank = 0;
    description_.shape = shape_.data();
    description_.strides = strides_.data();
    description_.layout = OPDOCK_LAYOUT_NONE;
    description_.lod_levels = 0;
  }
  // With `rank` axes: the tensor's own, less those at the end that don't fit, and then ones.
  View(const TensorView& tensor, int rank) : View(tensor) {
    for (int i = 0; i < rank; ++i) {
      add_axis(i < tensor.rank() ? tensor.dim(i) : 1, i < tensor.rank() ? tensor.stride(i) : 0);
    }
  }
  View(const View&) = delete;
  View& operator=(const View&) = delete;

  void add_axis(int64_t size, int64_t stride) {
    shape_[description_.rank] = size;
    strides_[description_.rank++] = stride;
  }

 private:
  OpdockTensor description_;
  std::array<int64_t, OPDOCK_MAX_RANK> shape_{};
  std::array<int64_t, OPDOCK_MAX_RANK> strides_{};
};

// The rank with which an operand lines up as NumPy would have it.
int aligned_rank(const TensorView& operand, const TensorView& other, int axis) {
  if (operand.rank() >= other.rank()) return operand.rank();
  require(axis >= 0 && axis <= other.rank(), "axis ", axis, " is out of range for rank ",
          other.rank());
  for (int i = other.rank() - axis; i < operand.rank(); ++i) {
    require(operand.dim(i) == 1, "shape ", operand.shape(), " does not fit shape ", other.shape(),
            " from axis ", axis, " on");
  }
  return other.rank() - axis;
}

bool is_comparison(std::string_view op) { return op == "greater_than" || op == "less_than"; }

template <class Context>
void aligned(Context& ctx, StridedIn<void> x, StridedIn<void> y, int axis, const std::string& op,
             StridedOut<void> out) {
  const View left(x, aligned_rank(x, y, axis));
  const View right(y, aligned_rank(y, x, axis));
  ctx.call(op.c_str(), {left, right}, View(out, out.rank()));
}

template <class Context>
void aligned_grad(Context& ctx, StridedIn<void> x, StridedIn<void> y,
                  std::optional<StridedIn<void>> out, StridedIn<void> out_grad, int axis,
                  const std::string& op, std::optional<StridedOut<void>> x_grad,
                  std::optional<StridedOut<void>> y_grad) {
  if (is_comparison(op)) fail(ErrorCode::unimplemented, op, " has no gradient");
  const View left(x, aligned_rank(x, y, axis));
  const View right(y, aligned_rank(y, x, axis));
  const View left_grad(x_grad ? TensorView(*x_grad) : x, left.rank());
  const View right_grad(y_grad ? TensorView(*y_grad) : y, right.rank());
  std::array<Value, 2> grads{x_grad ? Value(left_grad) : Value::skip(),
                             y_grad ? Value(right_grad) : Value::skip()};
  const std::string backward = op + "_grad";
  if (op == "divide") {
    ctx.call(backward.c_str(), {left, right, out, out_grad}, Span<Value>(grads));
  } else {
    ctx.call(backward.c_str(), {left, right, out_grad}, Span<Value>(grads));
  }
}

// `scale_one` multiplies one operand by alpha, which may take that operand out of range. So 16-bit
// floats are computed in float32. On the CPU a call in which it happens is made again: float32 in
// float64, and wider types by `scale_other`.
template <class One, class Other>
void keep_in_range(OpdockContext* raw, DType dtype, const char* op, Span<const Value> args,
                   Span<const Value> outputs, const One& scale_one, const Other& scale_other) {
  const Context ctx(raw);
  if (dtype.is_float() && dtype.size() == 2) {
    WiderCall(ctx, dtype_of<float>())(op, args, outputs);
  } else if (raised_by(range_flags, scale_one) != 0) {
    dtype == dtype_of<float>() ? call_in_float64(ctx, op, args, outputs) : scale_other();
  }
}

template <class Context>
void scaled_matmul(Context& ctx, StridedIn<void> x, StridedIn<void> y, bool transpose_x,
                   bool transpose_y, Scalar alpha, Out<void> out) {
  keep_in_range(
      ctx.raw(), out.dtype(), "compat.scaled_matmul", {x, y, transpose_x, transpose_y, alpha},
      {out},
      [&] {
        const auto scaled = ctx.template call<void>("scale", {x, alpha});
        ctx.call("matmul", {scaled, y, transpose_x, transpose_y}, out);
      },
      [&] {
        const auto scaled = ctx.template call<void>("scale", {y, alpha});
        ctx.call("matmul", {x, scaled, transpose_x, transpose_y}, out);
      });
}

template <class Context>
void scaled_matmul_grad(Context& ctx, StridedIn<void> x, StridedIn<void> y,
                        StridedIn<void> out_grad, bool transpose_x, bool transpose_y, Scalar alpha,
                        std::optional<Out<void>> x_grad, std::optional<Out<void>> y_grad) {
  std::array<Value, 2> grads{x_grad ? Value(*x_grad) : Value::skip(),
                             y_grad ? Value(*y_grad) : Value::skip()};
  const auto scaled = [&](const Value& tensor) {
    return ctx.template call<void>("scale_grad", {tensor, alpha});
  };
  const auto pull_back = [&](const Value& left, const Value& right, const Value& grad) {
    ctx.call("matmul_grad", {left, right, grad, transpose_x, transpose_y}, Span<Value>(grads));
  };
  keep_in_range(
      ctx.raw(), out_grad.dtype(), "compat.scaled_matmul_grad",
      {x, y, out_grad, transpose_x, transpose_y, alpha}, Span<Value>(grads),
      [&] { pull_back(x, y, scaled(out_grad)); },
      [&] { pull_back(scaled(x), scaled(y), out_grad); });
}

template <class Context>
void gemm(Context& ctx, StridedIn<void> x, StridedIn<void> y, StridedIn<void> z, bool transpose_x,
          bool transpose_y, Scalar alpha, Scalar beta, Out<void> out) {
  const std::array<Value, 7> args{x, y, z, transpose_x, transpose_y, alpha, beta};
  const std::array<Value, 5> product{x, y, transpose_x, transpose_y, alpha};
  if (beta.to<Complex128>() == 0.0) return ctx.call("compat.scaled_matmul", product, out);
  const auto add_terms = [&] {
    ctx.call("add",
             {ctx.template call<void>("compat.scaled_matmul", product),
              ctx.template call<void>("scale", {z, beta})},
             out);
  };
  keep_in_range(ctx.raw(), out.dtype(), "compat.gemm", args, {out}, add_terms, [] {});
}

template <class Context>
void nonzero_by_axis(Context& ctx, StridedIn<void> condition, Pending<Out<int64_t>> out) {
  const auto rows = ctx.template call<int64_t>("nonzero", {condition});
  const int64_t swapped[] = {1, 0};
  ctx.call("transpose", {rows, Ints(swapped, 2)}, ctx.allocate(out, {rows.dim(1), rows.dim(0)}));
}

template <class Context>
void flat_softmax(Context& ctx, In<void> x, int axis, Out<void> out) {
  int64_t length = 1;
  for (int i = normalize_axis(axis, x.rank()); i < x.rank(); ++i) length *= x.dim(i);
  View from(x);
  View to(out);
  for (View* matrix : {&from, &to}) {
    matrix->add_axis(x.numel() / length, length);
    matrix->add_axis(length, 1);
  }
  ctx.call("softmax", {from, 1}, to);
}

template <class Context>
void integer_mean(Context& ctx, StridedIn<void> x, Ints axis, bool keepdim, Out<void> out) {
  const DType wide = x.dtype().size() == 8 ? x.dtype() : dtype_of<int64_t>();
  const auto total = ctx.template call<void>("sum", {x, axis, wide, keepdim});
  const int64_t count = x.numel() / out.numel();
  require(count > 0, "no integer is the mean of nothing");
  const auto divisor = ctx.template call<void>("full", {Ints(), count, wide, ctx.device()});
  ctx.call("cast", {ctx.template call<void>("divide", {total, divisor}), x.dtype()}, out);
}

// One output is a view, and the other has no elements.
template <class Context>
void reshape_with_xshape(Context& /*ctx*/, StridedIn<void> /*x*/, StridedOut<void> /*out*/,
                         Out<void> /*xshape*/) {}

void infer_reshape(const Meta& x, Ints shape, bool copies_zeros, const MetaOut& out) {
  const auto is_copied = [&](int i) {
    return copies_zeros && i < out.rank() && shape[i] == 0 && i < x.rank();
  };
  out.set_rank(std::ssize(shape));
  int open_axis = -1;
  Dim taken = 1;
  for (int i = 0; i < out.rank(); ++i) {
    if (shape[i] == -1) {
      require(std::exchange(open_axis, i) < 0, "shape ", shape, " has more than one -1");
    } else if (shape[i] == OPDOCK_INT_UNKNOWN || (shape[i] == 0 && !x.has_rank())) {
      taken = taken * Dim();
    } else if (is_copied(i)) {
      out.set_dim(i, x.dim(i));
    } else {
      require(shape[i] >= 0, "shape ", shape, " has a size below -1");
      out.set_dim(i, shape[i]);
      taken = taken * shape[i];
    }
  }
  if (!x.has_rank()) return;
  if (open_axis >= 0 && taken.is_number()) {
    require(taken.number() != 0, "the -1 in shape ", shape, " could be any size");
    Dim available = 1;
    for (int i = 0; i < x.rank(); ++i) available = is_copied(i) ? available : available * x.dim(i);
    out.set_dim(open_axis, available / taken);
  }
  require(may_equal(out.numel(), x.numel()), "shape ", shape, " does not fit the ", x.numel(),
          " elements of x (shape ", x, ")");
  if (out.rank() > 0 && x.rank() > 0 &&
      (is_copied(0) || equal(out.dim(0), x.dim(0)) == Truth::yes)) {
    out.share_lod(x);
  }
}

// If the shapes have equally many zeros, Paddle finds the -1 from the other sizes.
std::vector<int64_t> shape_of_empty(const Meta& x, Ints shape) {
  std::vector<int64_t> sizes(shape.begin(), shape.end());
  const auto open = std::ranges::find(sizes, -1);
  auto zeros = std::ranges::count(sizes, 0);
  if (open == sizes.end() || zeros == 0) return sizes;
  Dim available = 1;
  for (int i = 0; i < x.rank(); ++i) {
    const bool is_zero = equal(x.dim(i), 0) == Truth::yes;
    zeros -= int{is_zero};
    if (!is_zero) available = available * x.dim(i);
  }
  Dim taken = 1;
  for (const int64_t size : sizes) {
    if (size > 0) taken = taken * size;
    if (size == OPDOCK_INT_UNKNOWN) taken = Dim();
  }
  if (!available.is_number() || !taken.is_number()) {
    *open = OPDOCK_INT_UNKNOWN;
  } else if (zeros == 0 && available.number() % taken.number() == 0) {
    *open = available.number() / taken.number();
  }
  return sizes;
}

}  // namespace

// "#d0 #d1 #d2, #d1 -> d0 d1 d2". The lower-ranked operand may run past the other's end with ones.
void aligned_rule(RuleWriter& rule, Meta x, Meta y, int axis) {
  const int rank = std::max(x.rank(), y.rank());
  require(axis >= 0 && axis <= rank, "axis ", axis, " is out of range for rank ", rank);
  for (const auto& [operand, end] : {std::pair(x, ","), {y, " ->"}}) {
    const int first = operand.rank() == rank ? 0 : axis;
    for (int i = first; i < first + operand.rank(); ++i) {
      i < rank ? rule << " #d" << i : rule << " 1";
    }
    rule << end;
  }
  for (int i = 0; i < rank; ++i) rule << " d" << i;
}

void aligned_infer(InferContext& /*ctx*/, std::string_view op, MetaOut out) {
  if (is_comparison(op)) return out.set_dtype(dtype_of<bool>());
  require(op == "add" || op == "subtract" || op == "multiply" || op == "divide", "op is \"", op,
          "\", but must be add, subtract, multiply, divide, greater_than or less_than");
}

void scaled_matmul_rule(RuleWriter& rule, Meta x, Meta y, bool transpose_x, bool transpose_y) {
  write_matmul_rule(rule, x, y, transpose_x, transpose_y);
}

// "m k, k n, #m #n -> m n; sum k" would make each rank add z, so no rank may have a part of k.
void gemm_rule(RuleWriter& rule, Meta z, bool transpose_x, bool transpose_y) {
  require(z.rank() <= 2, "z has rank ", z.rank(), ", but must broadcast to a matrix");
  rule << (transpose_x ? "!k m, " : "m !k, ") << (transpose_y ? "n k," : "k n,")
       << (z.rank() == 2 ? " #m" : "") << (z.rank() >= 1 ? " #n" : "") << " -> m n";
}

void nonzero_by_axis_infer(InferContext& /*ctx*/, Meta condition, MetaOut out) {
  out.set_shape({condition.rank(), Dim()});
}

void flat_softmax_rule(RuleWriter& rule, Meta x, int axis) {
  const int first = normalize_axis(axis, x.rank());
  for (const char* end : {" ->", ""}) {
    for (int i = 0; i < x.rank(); ++i) rule << (i < first ? " d" : " !d") << i;
    rule << end;
  }
}

void integer_mean_infer(InferContext& /*ctx*/, Meta x, Ints axis, bool keepdim, MetaOut out) {
  require(x.dtype().is_integer(), "x is ", x.dtype(), ", but must hold integers; use mean");
  std::bitset<OPDOCK_MAX_RANK> reduced;
  for (const int64_t each : axis) reduced.set(normalize_axis(each, std::max(x.rank(), 1)));
  if (axis.empty()) reduced.set();
  std::array<Dim, OPDOCK_MAX_RANK> dims;
  size_t rank = 0;
  for (int i = 0; i < x.rank(); ++i) {
    if (!reduced[i] || keepdim) dims[rank++] = reduced[i] ? 1 : x.dim(i);
  }
  out.set_shape({dims.data(), rank});
}

void reshape_with_zeros_infer(InferContext& /*ctx*/, Meta x, Ints shape, MetaOut out) {
  infer_reshape(x, shape, false, out);
}

void reshape_with_xshape_infer(InferContext& /*ctx*/, Meta x, Ints shape, MetaOut out,
                               MetaOut xshape) {
  if (x.has_rank() && equal(x.numel(), 0) == Truth::yes) {
    infer_reshape(x, shape_of_empty(x, shape), false, out);
  } else {
    infer_reshape(x, shape, true, out);
  }
  if (!x.has_rank()) return;
  xshape.set_rank(x.rank() + 1);
  for (int i = 0; i <= x.rank(); ++i) xshape.set_dim(i, i == 0 ? 0 : x.dim(i - 1));
}

void reshape_to_xshape_infer(InferContext& /*ctx*/, Meta x, Meta xshape, MetaOut out) {
  require(xshape.rank() > 0, "xshape is a scalar, but must have the shape 0 and then the result's");
  out.set_rank(xshape.rank() - 1);
  for (int i = 0; i < out.rank(); ++i) out.set_dim(i, xshape.dim(i + 1));
  require(!x.has_rank() || may_equal(out.numel(), x.numel()), "shape ", out,
          " does not fit the elements of x (shape ", x, ")");
}

void aligned_kernels(KernelSet& kernels) { kernels.add(aligned<Context>).add(aligned<Cuda>); }

void aligned_grad_kernels(KernelSet& kernels) {
  kernels.add(aligned_grad<Context>).add(aligned_grad<Cuda>);
}

void scaled_matmul_kernels(KernelSet& kernels) {
  kernels.add(scaled_matmul<Context>).add(scaled_matmul<Cuda>);
}

void scaled_matmul_grad_kernels(KernelSet& kernels) {
  kernels.add(scaled_matmul_grad<Context>).add(scaled_matmul_grad<Cuda>);
}

void gemm_kernels(KernelSet& kernels) { kernels.add(gemm<Context>).add(gemm<Cuda>); }

void nonzero_by_axis_kernels(KernelSet& kernels) {
  kernels.add(nonzero_by_axis<Context>).add(nonzero_by_axis<Cuda>);
}

void flat_softmax_kernels(KernelSet& kernels) {
  kernels.add(flat_softmax<Context>).add(flat_softmax<Cuda>);
}

void integer_mean_kernels(KernelSet& kernels) {
  kernels.add(integer_mean<Context>).add(integer_mean<Cuda>);
}

void reshape_with_xshape_kernels(KernelSet& kernels) {
  kernels.add(reshape_with_xshape<Context>).add(reshape_with_xshape<Cuda>);
}

}  // namespace compat_ops
