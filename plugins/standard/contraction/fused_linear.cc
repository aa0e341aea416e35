// The reference kernel of fused_linear, and its gradient, which is made of other ops.
#include "common/einsum/kernels.h"
#include "standard/contraction/reference.h"
#include "standard_ops.h"

namespace standard_ops {
namespace {

using opdock::Context;
using opdock::In;
using opdock::Out;
using opdock::Span;
using opdock::StridedIn;
using opdock::TensorView;
using opdock::Value;
using opdock::einsum::Activation;
using opdock::einsum::activation_named;

bool is_gelu(Activation activation) {
  return activation == Activation::gelu || activation == Activation::gelu_tanh;
}

template <class T>
void fused_linear(Context& ctx, StridedIn<T> x, StridedIn<T> weight, std::optional<In<T>> bias,
                  std::string_view activation_name, bool transpose_weight, Out<T> out) {
  using Wide = opdock::Wide<T>;
  const Activation activation = activation_named(activation_name);
  const OpdockTensor product = scratch_like(ctx, out, opdock::dtype_of<Wide>());
  opdock::einsum::evaluate(ctx, reference_step, opdock::einsum::linear_equation(transpose_weight),
                           {x, weight}, TensorView(&product));

  const OpdockTensor sum =
      activation == Activation::none ? *out.raw() : scratch_like(ctx, out, out.dtype());
  const int64_t columns = out.dim(-1);
  for (int64_t i = 0; i < out.numel(); ++i) {
    const Wide value = static_cast<const Wide*>(product.data)[i];
    static_cast<T*>(sum.data)[i] = bias ? value + bias->data()[i % columns] : value;
  }

  if (is_gelu(activation)) {
    ctx.call("gelu", {TensorView(&sum), activation == Activation::gelu_tanh}, out);
  } else if (activation != Activation::none) {
    ctx.call(activation == Activation::relu ? "relu" : "silu", {TensorView(&sum)}, out);
  }
}

void fused_linear_grad(Context& ctx, StridedIn<void> x, StridedIn<void> weight,
                       std::optional<StridedIn<void>> bias, StridedIn<void> out_grad,
                       std::string_view activation_name, bool transpose_weight,
                       std::optional<Out<void>> x_grad, std::optional<Out<void>> weight_grad,
                       std::optional<Out<void>> bias_grad) {
  const Activation activation = activation_named(activation_name);
  Value sum_grad = out_grad;
  if (activation != Activation::none) {
    // relu's gradient takes the output, which is positive just where the sum is.
    const In<void> sum =
        ctx.call<void>("fused_linear", {x, weight, bias, "none", transpose_weight});
    sum_grad =
        is_gelu(activation)
            ? ctx.call<void>("gelu_grad", {sum, out_grad, activation == Activation::gelu_tanh})
            : ctx.call<void>(activation == Activation::relu ? "relu_grad" : "silu_grad",
                             {sum, out_grad});
  }

  Value gradients[] = {x_grad ? Value(*x_grad) : Value::skip(),
                       weight_grad ? Value(*weight_grad) : Value::skip()};
  ctx.call("matmul_grad", {x, weight, sum_grad, false, transpose_weight},
           Span<Value>(gradients, 2));
  if (bias_grad) {
    Value outputs[] = {*bias_grad, Value::skip()};
    ctx.call("einsum", {Value::list({sum_grad}), "...n->n"}, Span<Value>(outputs, 2));
  }
}

}  // namespace

void fused_linear_kernels(opdock::KernelSet& kernels) {
  kernels.add(opdock::FloatTypes{}, [](auto t) { return &fused_linear<decltype(t)>; });
}

void fused_linear_grad_kernels(opdock::KernelSet& kernels) { kernels.add(fused_linear_grad); }

}  // namespace standard_ops
