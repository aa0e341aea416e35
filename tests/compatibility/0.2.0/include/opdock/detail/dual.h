// Dual numbers: a value, and its slope along each of N inputs. A formula that is run on them gives
// its own derivatives. With N of 0 it gives only its value, and with V itself dual, second ones.
#pragma once

#include <opdock/detail/real_functions.h>

#include <utility>

namespace opdock::math {

// What a comparison gives. Its && and || compute both sides, so they need no branch.
struct Condition {
  bool holds;

  OPDOCK_INLINE operator bool() const { return holds; }
  friend OPDOCK_INLINE Condition operator!(Condition a) { return {!a.holds}; }
  friend OPDOCK_INLINE Condition operator&&(Condition a, Condition b) {
    return {static_cast<bool>(a.holds & b.holds)};
  }
  friend OPDOCK_INLINE Condition operator||(Condition a, Condition b) {
    return {static_cast<bool>(a.holds | b.holds)};
  }
};

template <class V, int N>
struct Dual;

}  // namespace opdock::math

namespace opdock::detail {

using math::Dual;

template <class T>
constexpr bool is_dual = false;
template <class V, int N>
constexpr bool is_dual<Dual<V, N>> = true;

template <class T>
OPDOCK_INLINE auto value_of(const T& x) {
  if constexpr (is_dual<T>) {
    return value_of(x.value);
  } else {
    return x;
  }
}

// slope * factor, where a slope of 0 stays 0 even beside an infinity: sqrt(a) + b has the slope 1
// along b at a = 0. A constant has -0.0, since the compiler drops an addition of that.
template <class T>
OPDOCK_INLINE T chain(T slope, T factor) {
  return choose(slope == 0, slope, slope * factor);
}
template <class T>
OPDOCK_INLINE Dual<T, 1> chain(const Dual<T, 1>& slope, const Dual<T, 1>& factor) {
  return {chain(slope.value, factor.value),
          {chain(slope.slopes[0], factor.value) + chain(slope.value, factor.slopes[0])}};
}

template <class V, size_t... I>
OPDOCK_INLINE Dual<V, sizeof...(I)> choose_each(bool condition, const Dual<V, sizeof...(I)>& a,
                                                const Dual<V, sizeof...(I)>& b,
                                                std::index_sequence<I...> /*all*/);

template <class V, int N>
OPDOCK_INLINE Dual<V, N> choose(bool condition, const Dual<V, N>& a, const Dual<V, N>& b) {
  return choose_each(condition, a, b, std::make_index_sequence<N>());
}

template <class V, size_t... I>
OPDOCK_INLINE Dual<V, sizeof...(I)> choose_each(bool condition, const Dual<V, sizeof...(I)>& a,
                                                const Dual<V, sizeof...(I)>& b,
                                                std::index_sequence<I...> /*all*/) {
  return {choose(condition, a.value, b.value), {choose(condition, a.slopes[I], b.slopes[I])...}};
}

// Each operation is written for all slopes at once, so that no loop is left inside the loop over
// the elements.
template <class V, class Indices>
struct DualRules;

template <class V, size_t... I>
struct DualRules<V, std::index_sequence<I...>> {
  using D = Dual<V, sizeof...(I)>;

  static OPDOCK_INLINE D constant(const V& value) {
    return {value, {(static_cast<void>(I), V(-0.0))...}};
  }
  static OPDOCK_INLINE D add(const D& a, const D& b) {
    return {a.value + b.value, {(a.slopes[I] + b.slopes[I])...}};
  }
  // f(a), from its value and its derivative.
  static OPDOCK_INLINE D apply(const V& value, [[maybe_unused]] const D& a,
                               [[maybe_unused]] const V& along_a) {
    return {value, {chain(a.slopes[I], along_a)...}};
  }
  static OPDOCK_INLINE D apply(const V& value, [[maybe_unused]] const D& a,
                               [[maybe_unused]] const V& along_a, [[maybe_unused]] const D& b,
                               [[maybe_unused]] const V& along_b) {
    return {value, {(chain(a.slopes[I], along_a) + chain(b.slopes[I], along_b))...}};
  }
};

template <class V, int N>
struct Slopes {
  OPDOCK_INLINE const V& operator[](size_t index) const { return items[index]; }

  V items[N];
};
template <class V>
struct Slopes<V, 0> {};

}  // namespace opdock::detail

namespace opdock::math {

template <class V, int N>
struct Dual {
  using Rules = detail::DualRules<V, std::make_index_sequence<N>>;

  Dual() = default;
  OPDOCK_INLINE Dual(const V& own, const detail::Slopes<V, N>& along) : value(own), slopes(along) {}
  // A constant takes the precision of the formula, so 0.5 * x is not computed in double.
  template <class T,
            class = std::enable_if_t<std::is_arithmetic_v<T> || std::is_same_v<T, Condition>>>
  OPDOCK_INLINE Dual(T number) : Dual(Rules::constant(V(number))) {}

  OPDOCK_INLINE explicit operator bool() const { return detail::value_of(value) != 0; }

  friend OPDOCK_INLINE Dual operator+(const Dual& a) { return a; }
  friend OPDOCK_INLINE Dual operator-(const Dual& a) { return Rules::apply(-a.value, a, V(-1)); }
  friend OPDOCK_INLINE Dual operator+(const Dual& a, const Dual& b) { return Rules::add(a, b); }
  friend OPDOCK_INLINE Dual operator-(const Dual& a, const Dual& b) { return Rules::add(a, -b); }
  friend OPDOCK_INLINE Dual operator*(const Dual& a, const Dual& b) {
    return Rules::apply(a.value * b.value, a, b.value, b, a.value);
  }
  friend OPDOCK_INLINE Dual operator/(const Dual& a, const Dual& b) {
    const V quotient = a.value / b.value;
    return Rules::apply(quotient, a, 1 / b.value, b, -quotient / b.value);
  }
  OPDOCK_INLINE Dual& operator+=(const Dual& b) { return *this = *this + b; }
  OPDOCK_INLINE Dual& operator-=(const Dual& b) { return *this = *this - b; }
  OPDOCK_INLINE Dual& operator*=(const Dual& b) { return *this = *this * b; }
  OPDOCK_INLINE Dual& operator/=(const Dual& b) { return *this = *this / b; }

  friend OPDOCK_INLINE Condition operator<(const Dual& a, const Dual& b) {
    return {a.value < b.value};
  }
  friend OPDOCK_INLINE Condition operator<=(const Dual& a, const Dual& b) {
    return {a.value <= b.value};
  }
  friend OPDOCK_INLINE Condition operator==(const Dual& a, const Dual& b) {
    return {a.value == b.value};
  }
  friend OPDOCK_INLINE Condition operator>(const Dual& a, const Dual& b) { return b < a; }
  friend OPDOCK_INLINE Condition operator>=(const Dual& a, const Dual& b) { return b <= a; }
  friend OPDOCK_INLINE Condition operator!=(const Dual& a, const Dual& b) { return !(a == b); }

  V value;
  detail::Slopes<V, N> slopes;
};

}  // namespace opdock::math
