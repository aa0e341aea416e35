// Element types: as run-time values (DType), as C++ types, and the way from one to the other.
#pragma once

#include <opdock/abi.h>
#include <opdock/error.h>
#include <opdock/float16.h>

#include <complex>
#include <limits>
#include <string_view>
#include <type_traits>

namespace opdock {

using Complex64 = std::complex<float>;
using Complex128 = std::complex<double>;

// Whether T is a complex type, and whether it is a 16-bit float.
template <class T>
constexpr bool is_complex = std::is_same_v<T, Complex64> || std::is_same_v<T, Complex128>;
template <class T>
constexpr bool is_half = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// The type in which to do arithmetic on T: float for the 16-bit floats, and otherwise T.
template <class T>
using Wide = std::conditional_t<is_half<T>, float, T>;

// An element type as a value. A default-made DType is "none".
struct DType : OpdockDType {
  constexpr DType() : OpdockDType{} {}
  constexpr DType(OpdockDType raw) : OpdockDType(raw) {}

  constexpr explicit operator bool() const { return bits != 0; }
  // Of one element, in bytes.
  constexpr size_t size() const { return bits / 8U; }
  constexpr bool is_bool() const { return code == OPDOCK_TYPE_BOOL; }
  constexpr bool is_integer() const { return bits != 0 && code <= OPDOCK_TYPE_UINT; }
  constexpr bool is_float() const {
    return code == OPDOCK_TYPE_FLOAT || code == OPDOCK_TYPE_BFLOAT;
  }
  constexpr bool is_complex() const { return code == OPDOCK_TYPE_COMPLEX; }

  friend constexpr bool operator==(DType a, DType b) {
    return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
  }
  friend constexpr bool operator!=(DType a, DType b) { return !(a == b); }
};

// The dtype of a C++ type. That of void is none.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_void_v<T>) {
    return {};
  } else {
    using U = std::remove_cv_t<T>;
    static_assert(std::is_integral_v<U> || std::is_same_v<Wide<U>, float> ||
                      std::is_same_v<U, double> || is_complex<U>,
                  "a tensor can't hold this type");
    uint8_t code = std::is_signed_v<U> ? OPDOCK_TYPE_INT : OPDOCK_TYPE_UINT;
    if (std::is_floating_point_v<Wide<U>>) code = OPDOCK_TYPE_FLOAT;
    if (std::is_same_v<U, BFloat16>) code = OPDOCK_TYPE_BFLOAT;
    if (std::is_same_v<U, bool>) code = OPDOCK_TYPE_BOOL;
    if (is_complex<U>) code = OPDOCK_TYPE_COMPLEX;
    return OpdockDType{code, sizeof(U) * 8, 1};
  }
}

// A set of element types. Sets add up: FloatTypes{} + Types<int64_t>{}.
template <class... Ts>
struct Types {
  // Calls visitor(T{}) for each type.
  template <class Visitor>
  static void for_each(const Visitor& visitor) {
    (visitor(Ts{}), ...);
  }
  // Calls visitor(T{}) for the type of `dtype`, and returns false if the set lacks it.
  template <class Visitor>
  static bool visit(DType dtype, const Visitor& visitor) {
    return ((dtype == dtype_of<Ts>() && (static_cast<void>(visitor(Ts{})), true)) || ...);
  }
  template <class... Us>
  constexpr Types<Ts..., Us...> operator+(Types<Us...> /*others*/) const {
    return {};
  }
};

// The usual sets, for OpBuilder::kernels.
using IntegerTypes =
    Types<int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t>;
using FloatTypes = Types<Float16, BFloat16, float, double>;
using ComplexTypes = Types<Complex64, Complex128>;
using NumericTypes = decltype(IntegerTypes{} + FloatTypes{} + ComplexTypes{});
using AllTypes = decltype(Types<bool>{} + NumericTypes{});

// Whether the dtype is one of AllTypes.
inline bool is_known(DType dtype) {
  return AllTypes::visit(dtype, [](auto /*type*/) {});
}

// Writes a dtype under NumPy's name: "float32", "bool".
inline void append_text(std::string& out, DType dtype) {
  const char* const families[] = {"int", "uint", "float", "", "bfloat", "complex", "bool"};
  if (!is_known(dtype)) {
    out += dtype ? text("(code ", dtype.code, ", ", dtype.bits, " bits)") : "none";
    return;
  }
  out += families[dtype.code];
  if (!dtype.is_bool()) append_text(out, dtype.bits);
}

// The dtype with that name, or none.
inline DType dtype_named(std::string_view name) {
  DType found;
  AllTypes::for_each([&](auto type) {
    if (text(dtype_of<decltype(type)>()) == name) found = dtype_of<decltype(type)>();
  });
  return found;
}

// How opdock converts elements. Complex to real drops the imaginary part, and anything but zero is
// true. Where C++ leaves float to integer undefined, NaN gives 0 and the rest is clamped to 64 bits
// and then wraps around.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (is_half<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (is_complex<To> && is_complex<From>) {
    return To(value);
  } else if constexpr (is_complex<From>) {
    return convert<To>(value.real());
  } else if constexpr (is_complex<To>) {
    return To(static_cast<typename To::value_type>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Int = std::conditional_t<std::is_same_v<To, uint64_t>, uint64_t, int64_t>;
    constexpr Int largest = std::numeric_limits<Int>::max();
    if (value >= static_cast<From>(largest)) return static_cast<To>(largest);
    if (value >= 0) return static_cast<To>(static_cast<Int>(value));
    if (value > static_cast<From>(INT64_MIN)) return static_cast<To>(static_cast<int64_t>(value));
    return value < 0 ? static_cast<To>(INT64_MIN) : To{};
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace opdock
