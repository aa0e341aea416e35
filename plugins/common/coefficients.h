// Checks that a Scalar attribute suits the dtype that it is used with, the same on every device.
#pragma once

#include <opdock/value.h>

#include <cmath>
#include <limits>
#include <utility>

namespace opdock {

// Whether T, an integer, holds the value once its fraction is dropped.
template <class T>
bool is_in_range(Scalar value) {
  using Limits = std::numeric_limits<T>;
  if (value.is_integer()) return std::in_range<T>(value.to<int64_t>());
  const double whole = std::trunc(value.to<double>());
  return whole >= Limits::min() && whole < std::ldexp(1.0, Limits::digits);
}

// The result of scale has the dtype of x, so a coefficient must not need another.
inline void check_coefficient(const char* name, Scalar coefficient, DType dtype) {
  const auto value = coefficient.to<Complex128>();
  require(dtype.is_complex() || value.imag() == 0, name, " is complex, but x is ", dtype,
          "; cast x first");
  require(
      !dtype.is_integer() || (std::fmod(value.real(), 1) == 0 && is_in_range<int64_t>(coefficient)),
      name, " is ", value.real(), ", but x is ", dtype, "; cast x first");
}

// What `full` fills a tensor of T with.
template <class T>
T fill_value(Scalar value) {
  constexpr DType dtype = dtype_of<T>();
  require(is_complex<T> || value.to<Complex128>().imag() == 0, "value is complex, but dtype is ",
          dtype);
  if constexpr (dtype.is_integer()) {
    require(is_in_range<T>(value), "value ", value.to<double>(), " is out of range for ", dtype);
  }
  return value.to<T>();
}

}  // namespace opdock
