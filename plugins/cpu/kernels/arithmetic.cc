#include <optional>

#include "common/coefficients.h"
#include "cpu/kernels/kernels.h"
#include "cpu/map.h"
#include "cpu/operand.h"
#include "cpu/reduce.h"
#include "cpu/transpose.h"

namespace opdock::cpu {
namespace {

using Input = StridedIn<float>;
using Gradient = std::optional<Out<float>>;
using SummedGradient = std::optional<SummedOut<float>>;

template <auto formula, class Result = float>
void binary(Context& ctx, Input x, Input y, Out<Result> out) {
  map(ctx, formulas().*formula, out, x, y);
}

template <auto formula, class Result>
void cast(Context& ctx, Input x, Out<Result> out) {
  map(ctx, formulas().*formula, out, x);
}

// Sums out_grad over the axes along which an input was broadcast, and returns the sums.
Flat<float> sum_into(const Context& ctx, const SummedOut<float>& grad, const Input& out_grad) {
  AxisSet broadcast;
  for (int i = 0; i < grad.rank(); ++i) broadcast[i] = grad.stride(i) == 0;
  const Spread sums(grad.data(), grad, broadcast);
  reduce(ctx, Reducer::sum, sums, out_grad);
  return {sums.data(), sums.stored()};
}

void add_grad(Context& ctx, Input out_grad, SummedGradient x_grad, SummedGradient y_grad) {
  if (x_grad) sum_into(ctx, *x_grad, out_grad);
  if (y_grad) sum_into(ctx, *y_grad, out_grad);
}

void subtract_grad(Context& ctx, Input out_grad, SummedGradient x_grad, SummedGradient y_grad) {
  if (x_grad) sum_into(ctx, *x_grad, out_grad);
  if (!y_grad) return;
  const Flat sums = sum_into(ctx, *y_grad, out_grad);
  map(ctx, formulas().multiply, sums, sums, Constant(-1));
}

void multiply_grad(Context& ctx, Input x, Input y, Input out_grad, Gradient x_grad,
                   Gradient y_grad) {
  if (x_grad) map(ctx, formulas().multiply, *x_grad, out_grad, y);
  if (y_grad) map(ctx, formulas().multiply, *y_grad, out_grad, x);
}

void divide_grad(Context& ctx, Input y, Input out, Input out_grad, Gradient x_grad,
                 Gradient y_grad) {
  if (x_grad) map(ctx, formulas().divide, *x_grad, out_grad, y);
  if (y_grad) map(ctx, formulas().divisor_grad, *y_grad, y, out, out_grad);
}

Constant coefficient(const char* name, const Scalar& value) {
  check_coefficient(name, value, dtype_of<float>());
  return Constant(value.to<float>());
}

void scale(Context& ctx, Input x, Scalar scale, Scalar bias, bool bias_after_scale,
           Out<float> out) {
  const Constant factor = coefficient("scale", scale);
  const Constant term = coefficient("bias", bias);
  if (bias_after_scale) {
    map(ctx, formulas().multiply_add, out, x, factor, term);
  } else {
    map(ctx, formulas().add_multiply, out, x, term, factor);
  }
}

void scale_grad(Context& ctx, Input out_grad, Scalar scale, Out<float> x_grad) {
  map(ctx, formulas().multiply, x_grad, out_grad, Constant(scale.to<float>()));
}

// An in-place output may be the input itself, or a separate tensor.
void assign(const Context& ctx, const Out<float>& to, const TensorView& from) {
  const auto* data = static_cast<const float*>(from.raw()->data);
  if (to.data() != data) copy_strided(ctx, loop_over(to, from), sink_for(to), data);
}

void sgd(Context& ctx, In<float> param, In<float> learning_rate, Input grad,
         std::optional<In<float>> master_param, bool multi_precision, Out<float> param_out,
         std::optional<Out<float>> master_param_out) {
  const Constant rate(-*learning_rate.data());
  const bool has_master = master_param && master_param_out;
  const In<float> old = has_master && multi_precision ? *master_param : param;
  map(ctx, formulas().multiply_add, param_out, rate, grad, old);
  if (!has_master) return;
  assign(ctx, *master_param_out, multi_precision ? TensorView(param_out) : *master_param);
}

}  // namespace

void register_arithmetic(PluginBuilder& plugin) {
  plugin.extend("add").kernel(binary<&Formulas::add>, tuned());
  plugin.extend("add_grad").kernel(add_grad, tuned("out_grad"));
  plugin.extend("subtract").kernel(binary<&Formulas::subtract>, tuned());
  plugin.extend("subtract_grad").kernel(subtract_grad, tuned("out_grad"));
  plugin.extend("multiply").kernel(binary<&Formulas::multiply>, tuned());
  plugin.extend("multiply_grad").kernel(multiply_grad, tuned());
  plugin.extend("divide").kernel(binary<&Formulas::divide>, tuned());
  plugin.extend("divide_grad").kernel(divide_grad, tuned("y, out, out_grad"));
  plugin.extend("scale").kernel(scale, tuned());
  plugin.extend("scale_grad").kernel(scale_grad, tuned());
  plugin.extend("greater_than").kernel(binary<&Formulas::greater_than, bool>, tuned());
  plugin.extend("less_than").kernel(binary<&Formulas::greater_than, bool>, tuned("y, x"));
  plugin.extend("cast")
      .kernel(cast<&Formulas::to_float16, Float16>, tuned("x"))
      .kernel(cast<&Formulas::to_bfloat16, BFloat16>, tuned("x"));
  plugin.extend("sgd_").kernel(sgd, tuned());
}

}  // namespace opdock::cpu
