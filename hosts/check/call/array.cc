#include "hosts/check/call/array.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <utility>

namespace opdock::checker {
namespace {

// Calls visitor(T{}) with the type of one number. A bool is read as a byte, whatever it holds.
template <class Visitor>
void visit_part(DType dtype, const Visitor& visitor) {
  if (dtype.is_bool()) dtype = dtype_of<uint8_t>();
  if (dtype.is_complex()) dtype = dtype.bits == 64 ? dtype_of<float>() : dtype_of<double>();
  (IntegerTypes{} + FloatTypes{}).visit(dtype, visitor);
}

void read(const Array& array, int64_t first, Span<double> values) {
  visit_part(array.dtype, [&]<class T>(T /*type*/) {
    const T* from = reinterpret_cast<const T*>(array.bytes.data()) + first;
    for (double& value : values) value = convert<double>(*from++);
  });
}

void write(Array& array, int64_t first, Span<const double> values) {
  visit_part(array.dtype, [&]<class T>(T /*type*/) {
    T* to = reinterpret_cast<T*>(array.bytes.data()) + first;
    const bool is_bool = array.dtype.is_bool();
    for (const double value : values) *to++ = convert<T>(is_bool && value != 0 ? 1 : value);
  });
}

std::string braced(const Sizes& sizes) {
  std::string list = text(Span<const int64_t>(sizes));
  list.front() = '{';
  list.back() = '}';
  return list;
}

}  // namespace

int64_t Array::numel() const {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

double Array::number(int64_t index) const {
  double value = 0;
  read(*this, index, {&value, 1});
  return value;
}

std::vector<double> Array::numbers() const {
  std::vector<double> values(number_count());
  read(*this, 0, values);
  return values;
}

void Array::set_number(int64_t index, double value) { write(*this, index, {&value, 1}); }

void Array::set_numbers(const std::vector<double>& values) {
  bytes.resize(numel() * dtype.size());
  write(*this, 0, values);
}

void Array::set_integer(int64_t index, int64_t value) {
  std::memcpy(&bytes[index * dtype.size()], &value, dtype.size());
}

std::string Array::format(int64_t index) const {
  if (dtype == dtype_of<uint64_t>()) {
    return text(reinterpret_cast<const uint64_t*>(bytes.data())[index]);
  }
  if (dtype != dtype_of<int64_t>()) return format_number(number(index), dtype);
  const int64_t value = reinterpret_cast<const int64_t*>(bytes.data())[index];
  return value == INT64_MIN ? "INT64_MIN" : text(value);
}

Array Array::as(DType other) const {
  if (other == dtype) return *this;
  Array result = without_values();
  result.dtype = other;
  if (!has_values()) return result;
  std::vector<double> values = numbers();
  if (other.is_complex() != dtype.is_complex()) {
    std::vector<double> real_parts(result.number_count());
    for (int64_t i = 0, count = numel(); i < count; ++i) {
      real_parts[other.is_complex() ? 2 * i : i] = values[dtype.is_complex() ? 2 * i : i];
    }
    values = std::move(real_parts);
  }
  result.set_numbers(values);
  return result;
}

Array Array::dense() const& {
  if (!rows) return *this;
  Array result{dtype, shape};
  result.shape[0] = height;
  std::vector<double> sums(result.number_count());
  const std::vector<double> stored = numbers();
  const size_t width = stored.empty() ? 0 : stored.size() / rows->size();
  for (size_t i = 0; i < stored.size(); ++i) {
    sums.at((*rows)[i / width] * width + i % width) += stored[i];
  }
  result.set_numbers(sums);
  return result;
}

Array Array::resized(const Sizes& smaller, int64_t new_height) const {
  Array result{dtype, smaller, lod, rows, new_height, layout};
  if (!lod.empty()) {
    for (int64_t& offset : result.lod.back()) {
      offset = offset == shape[0] ? smaller[0] : offset * smaller[0] / shape[0];
    }
    result.lod.back().front() = 0;
    if (lod.back().size() == 1) result.shape[0] = 0;
  }
  if (rows && (smaller[0] != shape[0] || new_height != height)) {
    if (new_height == 0) result.shape[0] = 0;
    result.rows->resize(result.shape[0]);
    // Squares, so that rows repeat and come out of order.
    for (int64_t i = 0; i < result.shape[0]; ++i) (*result.rows)[i] = (i * i + 1) % new_height;
  }
  if (!has_values()) return result;

  const Sizes strides = row_major_strides(shape);
  result.bytes.resize(result.numel() * dtype.size());
  for (int64_t i = 0, count = result.numel(); i < count; ++i) {
    int64_t from = 0;
    for (int64_t axis = std::ssize(shape) - 1, rest = i; axis >= 0; rest /= smaller[axis--]) {
      from += rest % smaller[axis] * strides[axis];
    }
    std::memcpy(&result.bytes[i * dtype.size()], &bytes[from * dtype.size()], dtype.size());
  }
  return result;
}

std::string Array::position(int64_t index) const {
  Sizes at(shape.size());
  int64_t rest = dtype.is_complex() ? index / 2 : index;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; rest /= shape[axis--]) {
    at[axis] = rest % shape[axis];
  }
  const char* part = !dtype.is_complex() ? "" : index % 2 == 0 ? ".real" : ".imag";
  return (at.empty() ? "" : text(Span<const int64_t>(at))) + part;
}

std::string Array::describe(int64_t most_values) const {
  std::string result = text(dtype, Span<const int64_t>(shape));
  for (const Sizes& level : lod) result += " lod " + braced(level);
  if (rows) result += text(" rows ", braced(*rows), " of ", height);
  if (!has_values() || number_count() > most_values) return result;
  const char* separator = " {";
  for (int64_t i = 0, count = number_count(); i < count; ++i) {
    result += std::exchange(separator, ", ") + format(i);
  }
  return result + '}';
}

double epsilon_of(DType dtype) {
  if (!is_inexact(dtype)) return 0;
  if (dtype.bits == 16) return dtype == dtype_of<Float16>() ? 0x1p-10 : 0x1p-7;
  return dtype == dtype_of<float>() || dtype == dtype_of<Complex64>() ? 0x1p-23 : 0x1p-52;
}

bool can_hold(DType dtype, double value) {
  if (dtype == dtype_of<Float16>()) return std::abs(value) < 6e4;
  if (is_inexact(dtype)) return std::abs(value) < (epsilon_of(dtype) > 0x1p-52 ? 3e38 : INFINITY);
  const bool is_signed = dtype.code == OPDOCK_TYPE_INT;
  const double end = std::ldexp(1, dtype.bits - (is_signed ? 1 : 0));
  return value >= (is_signed ? -end : 0) && value < end;
}

std::string format_number(double value, DType dtype) {
  if (std::isnan(value)) return "NAN";
  if (std::isinf(value)) return value < 0 ? "-INFINITY" : "INFINITY";
  char digits[32];
  char* const limit = std::end(digits);
  if (!is_inexact(dtype)) {
    return {digits, std::to_chars(digits, limit, value, std::chars_format::fixed).ptr};
  }
  return {digits, epsilon_of(dtype) > 0x1p-52
                      ? std::to_chars(digits, limit, static_cast<float>(value)).ptr
                      : std::to_chars(digits, limit, value).ptr};
}

Sizes row_major_strides(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace opdock::checker
