// A row-major tensor that owns its elements, or a description that has none yet.
#pragma once

#include <opdock/tensor_view.h>

#include <optional>
#include <string>
#include <vector>

namespace opdock::checker {

using Sizes = std::vector<int64_t>;

// A complex element counts as two numbers, so that the elements of every dtype can be read as
// doubles.
struct Array {
  DType dtype;
  Sizes shape;
  std::vector<Sizes> lod;
  std::optional<Sizes> rows;  // the row numbers, if the array is selected rows
  int64_t height = 0;
  int32_t layout = OPDOCK_LAYOUT_NONE;
  std::vector<char> bytes;

  int64_t numel() const;
  int64_t number_count() const { return numel() * (dtype.is_complex() ? 2 : 1); }
  bool has_values() const { return !bytes.empty(); }

  double number(int64_t index) const;
  std::vector<double> numbers() const;
  // These round to the dtype.
  void set_number(int64_t index, double value);
  void set_numbers(const std::vector<double>& values);
  // A double can't hold every int64, so these two are exact for integer dtypes.
  void set_integer(int64_t index, int64_t value);
  std::string format(int64_t index) const;

  Array without_values() const { return {dtype, shape, lod, rows, height, layout}; }
  Array as(DType other) const;
  // The dense tensor that selected rows stand for. An array that is dense already is copied.
  Array dense() const&;
  Array dense() && { return rows ? dense() : std::move(*this); }
  // The array in another shape of the same rank, with its LoD and row numbers adjusted to fit. If
  // it has values, the new shape must be no larger, and the elements whose indices fit are kept.
  Array resized(const Sizes& smaller, int64_t new_height) const;

  // "[1, 2]" for the number at that index, and ".imag" after it in a complex array.
  std::string position(int64_t index) const;
  // In the notation of the `example` property. The values are listed if there are at most
  // `most_values`.
  std::string describe(int64_t most_values) const;

  bool operator==(const Array&) const = default;
};

// One argument or output: nothing if it is absent, and one Array unless it is a list.
using Arrays = std::vector<Array>;

inline bool is_inexact(DType dtype) { return dtype.is_float() || dtype.is_complex(); }

// The gap between 1 and the next number, or 0 for integers.
double epsilon_of(DType dtype);
// Whether the value lies within the dtype's range.
bool can_hold(DType dtype, double value);
// The fewest digits that give the value back in that dtype.
std::string format_number(double value, DType dtype);

Sizes row_major_strides(const Sizes& shape);

}  // namespace opdock::checker
