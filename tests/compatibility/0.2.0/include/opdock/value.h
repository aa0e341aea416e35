// Attributes and other values, as they are passed to an op.
#pragma once

#include <opdock/abi.h>
#include <opdock/dtype.h>
#include <opdock/span.h>
#include <opdock/tensor_view.h>

#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace opdock {

// One argument or output of a call. It borrows what it is made from.
struct Value : OpdockValue {
  // An absent tensor, an attribute's default, or an output to allocate.
  Value() : OpdockValue{} {}
  Value(std::nullopt_t /*none*/) : Value() {}
  Value(const OpdockValue& raw) : OpdockValue(raw) {}

  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Value(T number) : Value() {
    if constexpr (std::is_floating_point_v<T>) {
      type = OPDOCK_VALUE_FLOAT;
      as.real = number;
    } else {
      type = std::is_same_v<T, bool> ? OPDOCK_VALUE_BOOL : OPDOCK_VALUE_INT;
      as.integer = static_cast<int64_t>(number);
    }
  }
  Value(Complex128 number)
      : OpdockValue{OPDOCK_VALUE_COMPLEX, 0, {{number.real(), number.imag()}}} {}
  Value(std::string_view string) : Value(Type{OPDOCK_VALUE_STRING}) {
    as.string = {string.data(), string.size()};
  }
  Value(const char* string) : Value(std::string_view(string)) {}
  Value(const std::string& string) : Value(std::string_view(string)) {}
  Value(DType dtype) : Value(Type{OPDOCK_VALUE_DTYPE}) { as.dtype = dtype; }
  Value(Device device) : Value(Type{OPDOCK_VALUE_DEVICE}) { as.device = device; }
  Value(Span<const int64_t> ints) : Value(Type{OPDOCK_VALUE_INTS}) {
    as.ints = {ints.data(), ints.size()};
  }
  Value(Span<const double> floats) : Value(Type{OPDOCK_VALUE_FLOATS}) {
    as.floats = {floats.data(), floats.size()};
  }
  // An empty opdock::Tensor is none.
  Value(const TensorView& tensor)
      : Value(Type(tensor.raw() != nullptr ? OPDOCK_VALUE_TENSOR : OPDOCK_VALUE_NONE)) {
    as.tensor = tensor.raw();
  }
  template <class T>
  Value(const std::optional<T>& maybe) : Value(maybe ? Value(*maybe) : Value()) {}

  // The host writes to the items only if this is an output.
  static Value list(Span<const Value> items) {
    Value value(Type{OPDOCK_VALUE_LIST});
    value.as.list = {const_cast<Value*>(items.data()), items.size()};
    return value;
  }
  // An output that the caller does not want.
  static Value skip() { return Value(Type{OPDOCK_VALUE_SKIP}); }

 private:
  enum class Type : uint32_t {};

  // Values are built where they stand: copying one just after it is written stalls the CPU.
  explicit Value(Type value_type) : OpdockValue{static_cast<uint32_t>(value_type), 0, {}} {}
};
static_assert(sizeof(Value) == sizeof(OpdockValue), "arrays of one are passed as the other");

// A number of any kind: the schema's Scalar.
class Scalar {
 public:
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Scalar(T number) : value_(number) {}
  Scalar(Complex128 number) : value_(number) {}
  explicit Scalar(const OpdockValue& raw) : value_(raw) {}

  bool is_bool() const { return value_.type == OPDOCK_VALUE_BOOL; }
  bool is_integer() const { return value_.type == OPDOCK_VALUE_INT; }
  bool is_float() const { return value_.type == OPDOCK_VALUE_FLOAT; }
  bool is_complex() const { return value_.type == OPDOCK_VALUE_COMPLEX; }

  // As any element type; see convert().
  template <class T>
  T to() const {
    const auto& as = value_.as;
    if (is_complex()) return convert<T>(Complex128(as.complex_parts[0], as.complex_parts[1]));
    return is_float() ? convert<T>(as.real) : convert<T>(as.integer);
  }

  operator Value() const { return value_; }

 private:
  Value value_;
};

}  // namespace opdock
