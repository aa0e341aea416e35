#include "standard/elements.h"
#include "standard/loops/map.h"
#include "standard_ops.h"

#include <cmath>
#include <numbers>

namespace standard_ops {
namespace {

template <class T>
T sigmoid(T x) {
  return 1 / (1 + std::exp(-x));
}

// Each activation but relu is x times a gate, which rises from 0 to 1.

struct NormalGate {
  template <class T>
  static T value(T x) {
    return std::erfc(-x / std::numbers::sqrt2_v<T>) / 2;
  }
  template <class T>
  static T slope(T x) {
    return std::exp(-x * x / 2) * (std::numbers::inv_sqrtpi_v<T> / std::numbers::sqrt2_v<T>);
  }
};

// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel where x is far below 0.
struct TanhGate {
  static constexpr double linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double cubic = 0.044715 * linear;

  template <class T>
  static T value(T x) {
    return sigmoid(x * (static_cast<T>(linear) + static_cast<T>(cubic) * x * x));
  }
  template <class T>
  static T slope(T x) {
    return value(x) * value(-x) * (static_cast<T>(linear) + static_cast<T>(3 * cubic) * x * x);
  }
};

struct SigmoidGate {
  template <class T>
  static T value(T x) {
    return sigmoid(x);
  }
  template <class T>
  static T slope(T x) {
    return sigmoid(x) * sigmoid(-x);
  }
};

template <class Gate, class T>
void gated(Context& ctx, StridedIn<T> x, StridedOut<T> out) {
  map(ctx, [](auto v) { return v * Gate::value(v); }, out, x);
}

template <class Gate, class T>
void gated_grad(Context& ctx, StridedIn<T> x, StridedIn<T> out_grad, StridedOut<T> x_grad) {
  const auto gradient = [](auto v, auto grad) {
    return grad * (Gate::value(v) + v * Gate::slope(v));
  };
  map(ctx, gradient, x_grad, x, out_grad);
}

template <class T>
void gelu(Context& ctx, StridedIn<T> x, bool approximate, StridedOut<T> out) {
  (approximate ? gated<TanhGate, T> : gated<NormalGate, T>)(ctx, x, out);
}

template <class T>
void gelu_grad(Context& ctx, StridedIn<T> x, StridedIn<T> out_grad, bool approximate,
               StridedOut<T> x_grad) {
  (approximate ? gated_grad<TanhGate, T> : gated_grad<NormalGate, T>)(ctx, x, out_grad, x_grad);
}

// The comparisons are written so that a NaN passes.
template <class T>
void relu(Context& ctx, StridedIn<T> x, StridedOut<T> out) {
  map(ctx, [](Wide<T> v) { return v <= 0 ? Wide<T>{0} : v; }, out, x);
}

template <class T>
void relu_grad(Context& ctx, StridedIn<T> out, StridedIn<T> out_grad, StridedOut<T> x_grad) {
  map(ctx, [](auto v, auto grad) { return v <= 0 ? 0 : grad; }, x_grad, out, out_grad);
}

}  // namespace

void relu_kernels(KernelSet& kernels) {
  kernels.add(RealTypes{}, [](auto t) { return &relu<decltype(t)>; });
}

void relu_grad_kernels(KernelSet& kernels) {
  kernels.add(FloatTypes{}, [](auto t) { return &relu_grad<decltype(t)>; });
}

void gelu_kernels(KernelSet& kernels) {
  kernels.add(FloatTypes{}, [](auto t) { return &gelu<decltype(t)>; });
}

void gelu_grad_kernels(KernelSet& kernels) {
  kernels.add(FloatTypes{}, [](auto t) { return &gelu_grad<decltype(t)>; });
}

void silu_kernels(KernelSet& kernels) {
  kernels.add(FloatTypes{}, [](auto t) { return &gated<SigmoidGate, decltype(t)>; });
}

void silu_grad_kernels(KernelSet& kernels) {
  kernels.add(FloatTypes{}, [](auto t) { return &gated_grad<SigmoidGate, decltype(t)>; });
}

}  // namespace standard_ops
