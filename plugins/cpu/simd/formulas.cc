#include "cpu/simd/formulas.h"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/formulas.cc"
#include <hwy/foreach_target.h>

#include "cpu/simd/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opdock::cpu::HWY_NAMESPACE {
namespace {

Floats same(Floats x) { return x; }
Floats add(Floats a, Floats b) { return a + b; }
Floats subtract(Floats a, Floats b) { return a - b; }
Floats multiply(Floats a, Floats b) { return a * b; }
Floats divide(Floats a, Floats b) { return a / b; }
Floats multiply_add(Floats a, Floats b, Floats c) { return hn::MulAdd(a, b, c); }
Floats add_multiply(Floats a, Floats b, Floats c) { return (a + b) * c; }
Floats divisor_grad(Floats y, Floats out, Floats grad) { return hn::Neg(grad) * (out / y); }
Floats equals(Floats a, Floats b) { return hn::IfThenElseZero(a == b, splat(1)); }
Floats softmax_grad(Floats out, Floats grad, Floats expected) { return out * (grad - expected); }
Flags greater_than(Floats a, Floats b) { return a > b; }

// The comparison is written so that a NaN passes.
Floats relu_grad(Floats x, Floats grad) { return hn::IfThenZeroElse(x <= splat(0), grad); }
Floats relu(Floats x) { return relu_grad(x, x); }

template <Gate (&gate)(Floats)>
Floats gated(Floats x) {
  return x * gate(x).value;
}

template <Gate (&gate)(Floats)>
Floats gated_grad(Floats x, Floats grad) {
  const Gate at_x = gate(x);
  return grad * hn::MulAdd(x, at_x.slope, at_x.value);
}

template <auto& function, class Result, class... Lines>
HWY_INLINE void apply(Sink<Result> out, int64_t count, Lines... inputs) {
  fill(out, count, [=](auto at) HWY_ATTR { return function(at.load_ahead(inputs)...); });
}

// The Formula that it is assigned to settles N and Result.
template <auto& function, size_t N, class Result>
HWY_FLATTEN void along(Sink<Result> out, const std::array<Line, N>& inputs, int64_t count) {
  [&]<size_t... K>(std::index_sequence<K...>) HWY_ATTR {
    if ((inputs[K].repeats || ...)) return apply<function>(out, count, inputs[K]...);
    // With no branch between the loads, the compiler can interleave the four vectors of a step.
    apply<function>(out, count, inputs[K].data...);
  }(std::make_index_sequence<N>());
}

const Formulas* table() {
  static constexpr Formulas all{
      .add = along<add>,
      .subtract = along<subtract>,
      .multiply = along<multiply>,
      .divide = along<divide>,
      .multiply_add = along<multiply_add>,
      .add_multiply = along<add_multiply>,
      .divisor_grad = along<divisor_grad>,
      .equals = along<equals>,
      .exp_below = along<exp_below>,
      .softmax_grad = along<softmax_grad>,
      .greater_than = along<greater_than>,
      .to_float16 = along<same>,
      .to_bfloat16 = along<same>,
      .relu = along<relu>,
      .gelu = along<gated<normal_gate>>,
      .gelu_tanh = along<gated<tanh_gate>>,
      .silu = along<gated<sigmoid_gate>>,
      .relu_grad = along<relu_grad>,
      .gelu_grad = along<gated_grad<normal_gate>>,
      .gelu_tanh_grad = along<gated_grad<tanh_gate>>,
      .silu_grad = along<gated_grad<sigmoid_gate>>,
  };
  return &all;
}

}  // namespace
}  // namespace opdock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::cpu {

HWY_EXPORT(table);
const Formulas& formulas() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace opdock::cpu
#endif
