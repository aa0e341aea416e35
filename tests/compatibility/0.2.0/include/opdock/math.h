// Functions that a compiler can vectorise, for formulas and for kernels written by hand. Under
// nvcc they work in device code too.
//
// Each takes a float, a double, a 16-bit float (which gives a float) or an argument of a formula.
// NaN, infinities, signed zeros and subnormal numbers come out as from <cmath>. The greatest
// errors, in units in the last place:
//
//   sqrt, pow: 1    exp, log, log1p, erf: 2    expm1, rsqrt, sin, cos: 3    tanh, sigmoid: 4
//   softplus: 4
//
// In double, erf, sin, cos and pow call the C library, and are not vectorised. sin and cos in float
// are also within 1e-15 of the exact result, where that is more.
#pragma once

#include <opdock/detail/dual.h>
// Without this header's overloads, an unqualified abs(0.5) would be C's abs of an int.
#include <stdlib.h>  // NOLINT(modernize-deprecated-headers)

namespace opdock::detail {

// The type that a function computes in.
template <class T, class = std::enable_if_t<!is_dual<T> && std::is_convertible_v<T, double>>>
using RealFor = std::conditional_t<!std::is_integral_v<T> && sizeof(T) <= 4, float, double>;

// For two arguments: the one that belongs to a formula, or else their common type.
template <class A, class B>
constexpr auto common_of() {
  if constexpr (is_dual<A> || is_dual<B>) {
    return std::conditional_t<is_dual<A>, A, B>{};
  } else {
    return decltype(+A{} + +B{}){};
  }
}
template <class A, class B>
using Common = decltype(common_of<A, B>());

}  // namespace opdock::detail

namespace opdock::math {

// condition ? a : b, with no branch. Only the side that is chosen counts for the gradient.
template <class A, class B>
OPDOCK_INLINE detail::Common<A, B> select(bool condition, const A& a, const B& b) {
  using Result = detail::Common<A, B>;
  if constexpr (std::is_integral_v<Result>) {
    return condition ? a : b;
  } else {
    return detail::choose(condition, Result(a), Result(b));
  }
}
template <class V, int N, class A, class B>
OPDOCK_INLINE auto select(const Dual<V, N>& condition, const A& a, const B& b) {
  return select(static_cast<bool>(condition), a, b);
}

// Defines NAME for numbers, and for dual numbers with the derivative `slope` of x and the result y.
#define OPDOCK_MATH_FUNCTION(name, result, slope)             \
  template <class T>                                          \
  OPDOCK_INLINE detail::RealFor<T> name(T number) {           \
    const auto x = static_cast<detail::RealFor<T>>(number);   \
    return result;                                            \
  }                                                           \
  template <class V, int N>                                   \
  OPDOCK_INLINE Dual<V, N> name(const Dual<V, N>& argument) { \
    [[maybe_unused]] const V& x = argument.value;             \
    const V y = math::name(x);                                \
    if constexpr (N == 0) {                                   \
      return {y, {}};                                         \
    } else {                                                  \
      return Dual<V, N>::Rules::apply(y, argument, slope);    \
    }                                                         \
  }

template <class T>
OPDOCK_INLINE detail::RealFor<T> cos(T number);
template <class V, int N>
OPDOCK_INLINE Dual<V, N> cos(const Dual<V, N>& argument);

OPDOCK_MATH_FUNCTION(exp, detail::exp_of(x), y)
OPDOCK_MATH_FUNCTION(expm1, detail::expm1_of(x), math::exp(x))
OPDOCK_MATH_FUNCTION(log, detail::log_of(x), 1 / x)
OPDOCK_MATH_FUNCTION(log1p, detail::log1p_of(x), 1 / (1 + x))
OPDOCK_MATH_FUNCTION(sigmoid, detail::sigmoid_of(x), y* math::sigmoid(-x))
OPDOCK_MATH_FUNCTION(softplus, select(x > 0, x, 0) + math::log1p(detail::decay_of(x)),
                     math::sigmoid(x))
OPDOCK_MATH_FUNCTION(relu, select(x <= 0, 0, x), select(x > 0, V(1), V(0)))
OPDOCK_MATH_FUNCTION(tanh, detail::tanh_of(x), 1 - y * y)
OPDOCK_MATH_FUNCTION(erf, detail::erf_of(x), V(0x1.20dd750429b6dp0) * math::exp(-x * x))
OPDOCK_MATH_FUNCTION(sqrt, detail::sqrt_of(x), V(0.5) / y)
OPDOCK_MATH_FUNCTION(rsqrt, 1 / detail::sqrt_of(x), V(-0.5) * y / x)
OPDOCK_MATH_FUNCTION(sin, detail::sin_of(x), math::cos(x))
OPDOCK_MATH_FUNCTION(cos, detail::cos_of(x), -math::sin(x))
OPDOCK_MATH_FUNCTION(abs, detail::magnitude(x), select(x > 0, V(1), select(x < 0, V(-1), V(0))))

#undef OPDOCK_MATH_FUNCTION

// The larger of two, or NaN if either is NaN. At a tie each has half of the gradient, as in PyTorch
// and JAX.
template <class A, class B>
OPDOCK_INLINE detail::Common<A, B> max(const A& first, const B& second) {
  using Result = detail::Common<A, B>;
  const Result a = first;
  const Result b = second;
  const auto x = detail::value_of(a);
  const auto y = detail::value_of(b);
  const bool is_nan = detail::is_nan(x);
  const Result larger = select((x > y) | is_nan, a, b);
  if constexpr (detail::is_dual<Result>) {
    const Result tie = 0.5 * a + 0.5 * b;
    return {math::max(a.value, b.value), select(x == y, tie, larger).slopes};
  } else {
    return larger;
  }
}

// The smaller of two. NaN and ties are as for max.
template <class A, class B>
OPDOCK_INLINE detail::Common<A, B> min(const A& first, const B& second) {
  using Result = detail::Common<A, B>;
  if constexpr (std::is_integral_v<Result>) {
    return first < second ? first : second;
  } else {
    return -math::max(-Result(first), -Result(second));
  }
}

// Keeps x within the bounds, or gives NaN if any argument is NaN. At a bound x has the whole
// gradient, as in PyTorch.
template <class T, class A, class B>
OPDOCK_INLINE auto clamp(const T& x, const A& lowest, const B& highest) {
  using Result = detail::Common<T, detail::Common<A, B>>;
  const Result low = lowest;
  const Result high = highest;
  const auto a = detail::value_of(low);
  const auto b = detail::value_of(high);
  const auto given = detail::value_of(Result(x));
  const Result within = select((given > b) | (a >= b), high, select(given < a, low, x));
  const Result bounded = select(detail::is_nan(a), low, select(detail::is_nan(b), high, within));
  return select(detail::is_nan(given), x, bounded);
}

template <class A, class B>
OPDOCK_INLINE auto pow(const A& base, const B& exponent) {
  using Common = detail::Common<A, B>;
  using Result = std::conditional_t<std::is_integral_v<Common>, double, Common>;
  const Result a = base;
  const Result b = exponent;
#ifndef __CUDA_ARCH__
  // The usual literal exponents take a fraction of the time.
  if constexpr (!detail::is_dual<B>) {
    if (__builtin_constant_p(exponent) && exponent == 2) return a * a;
    if (__builtin_constant_p(exponent) && exponent == 3) return a * a * a;
  }
#endif
  if constexpr (detail::is_dual<Result>) {
    using V = decltype(a.value);
    const V y = math::pow(a.value, b.value);
    const V lower = math::pow(a.value, b.value - 1);
    const bool is_finite = math::abs(lower) < INFINITY;
    const V along_a = select((b.value == 0) & !is_finite, V(0), b.value * lower);
    const V along_b = select(y == 0, V(0), y * math::log(select(a.value == 0, V(1), a.value)));
    return Result::Rules::apply(y, a, along_a, b, along_b);
  } else {
    return detail::pow_of(a, b);
  }
}

}  // namespace opdock::math
