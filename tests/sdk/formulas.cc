// Formulas as users write them. test_formulas.py has each in PyTorch too.
#include <opdock/elementwise.h>

using namespace opdock::math;

namespace {

// One type for all parameters.
struct Mish {
  template <class T>
  T operator()(T x, T scale) const {
    T y = x * tanh(log1p(exp(min(x, 40))));
    y *= scale;
    return y;
  }
};

}  // namespace

OPDOCK_PLUGIN(formula, "1.0.0", p) {
  p.elementwise("swiglu(Tensor a, Tensor b) -> Tensor(out)",
                [](auto a, auto b) { return a * sigmoid(a) * b; });
  p.elementwise("elu(Tensor x, double alpha = 1, bool is_doubled = false) -> Tensor(y)",
                [](auto x, double alpha, bool is_doubled) {
                  return select(x > 0, x, alpha * expm1(x)) * (is_doubled ? 2 : 1);
                });
  p.elementwise("mish(Tensor x, Scalar scale = 2) -> Tensor(out)", Mish{});
  p.elementwise("root_plus(Tensor a, Tensor b) -> Tensor(out)",
                [](auto a, auto b) { return sqrt(max(a, 0)) + b; });
  p.elementwise(
      "soft_clamp(Tensor x, double low = -1, double high = 1) -> Tensor(out)",
      [](auto x, double low, auto high) { return softplus(clamp(x, low, high)) + relu(x); });
  p.elementwise("odd(Tensor x, int64_t wide, int narrow) -> Tensor(out)",
                [](auto x, int64_t wide, int narrow) { return x * (wide % 2) + narrow; });
  p.elementwise("medley(Tensor a, Tensor b, Tensor c) -> Tensor(out)", [](auto a, auto b, auto c) {
    const auto waves = sin(a) * cos(b) - erf(c / 2) * pow(a, 3);
    return select(a < b && !(c > 1), waves, pow(1 + abs(a), b) * rsqrt(1 + c * c) + log(2 + b * b));
  });
}
