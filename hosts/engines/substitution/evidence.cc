#include "hosts/engines/substitution/evidence.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <format>

#include "hosts/engines/substitution/elements.h"

namespace opdock::substitution {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

struct Tolerance {
  double total;    // of the sum of the differences, as a share of the sum of the magnitudes
  double element;  // as a share of the element's magnitude plus the mean one of its row
  double quantum;  // a difference that underflow explains
};

template <class T>
constexpr Tolerance tolerance_of() {
  if constexpr (std::is_same_v<T, BFloat16>) return {8e-3, 5e-2, 0x1p-126};
  if constexpr (std::is_same_v<T, Float16>) return {2e-3, 1e-2, 0x1p-24};
  if constexpr (std::is_same_v<T, float>) return {5e-5, 1e-3, 0x1p-126};
  return {1e-10, 1e-8, 0x1p-1022};
}

std::string example(double own, double theirs) {
  return std::format("{:.7g} where the engine has {:.7g}", own, theirs);
}

// The error of a sum is in proportion to the size of its terms, for which the mean of the row
// stands. Short rows are taken several at a time.
template <class T>
Comparison compare_floats(const T* own, const T* theirs, int64_t count, int64_t row) {
  constexpr Tolerance tolerance = tolerance_of<T>();
  row = std::max<int64_t>(row, 64);
  double magnitudes = 0;
  double differences = 0;
  double worst_share = 0;
  double largest = 0;
  int64_t worst = 0;
  for (int64_t first = 0, end = 0; first < count; first = end) {
    end = count - first < 2 * row ? count : first + row;
    double sum = 0;
    for (int64_t i = first; i < end; ++i) {
      const double magnitude = std::abs(convert<double>(theirs[i]));
      if (magnitude < infinity) sum += magnitude;
    }
    magnitudes += sum;
    const double mean = std::min(sum / static_cast<double>(end - first), 1e300);
    for (int64_t i = first; i < end; ++i) {
      const auto a = convert<double>(own[i]);
      const auto b = convert<double>(theirs[i]);
      const double difference = std::abs(a - b) - tolerance.quantum;
      if (!(difference < infinity)) {
        if (a == b || (std::isnan(a) && std::isnan(b))) continue;
        return {false, infinity, example(a, b), !std::isfinite(b)};
      }
      differences += std::max(difference, 0.0);
      largest = std::max(largest, difference);
      if (difference > worst_share * (std::abs(b) + mean)) {
        worst_share = difference / (std::abs(b) + mean);
        worst = i;
      }
    }
  }
  if (differences <= tolerance.total * magnitudes && worst_share <= tolerance.element) return {};
  return {false, largest, example(convert<double>(own[worst]), convert<double>(theirs[worst]))};
}

int64_t innermost_size(const TensorView& tensor) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.stride(axis) == 1 && tensor.dim(axis) > 1) return tensor.dim(axis);
  }
  return 1;
}

// The mean magnitude, without the huge values that masks are made of.
double typical_magnitude(const OpdockTensor& tensor) {
  double sum = 0;
  all_elements(tensor, [&](auto element) {
    const double magnitude = std::abs(convert<double>(element));
    if (magnitude < 1e4) sum += magnitude;
    return true;
  });
  return sum / static_cast<double>(std::max<int64_t>(TensorView(&tensor).numel(), 1));
}

}  // namespace

Fill fill_of(const OpdockTensor& raw) {
  const TensorView tensor(&raw);
  const int64_t count = tensor.numel();
  if (count == 0) return Fill::other;
  const size_t size = tensor.dtype().size();
  const char* data = static_cast<const char*>(raw.data);
  const bool has_one_pattern =
      tensor.is_contiguous() && std::memcmp(data, data + size, (count - 1) * size) == 0;
  OpdockTensor checked = raw;
  if (has_one_pattern) checked.rank = 0;
  const auto all_are = [&](double value) {
    return all_elements(checked, [=](auto element) { return convert<double>(element) == value; });
  };
  return all_are(0) ? Fill::zeros : all_are(1) ? Fill::ones : Fill::other;
}

bool is_varied(const OpdockTensor& tensor) {
  // A single element must differ from 0.
  double first = TensorView(&tensor).numel() == 1 ? 0 : infinity;
  return !all_elements(tensor, [&](auto element) {
    const auto value = convert<double>(element);
    if (!std::isfinite(value)) return true;
    if (first == infinity) first = value;
    return value == first;
  });
}

Comparison compare(const OpdockTensor& result, const OpdockTensor& engine_result) {
  const TensorView tensor(&engine_result);
  const int64_t count = tensor.numel();
  Comparison comparison;
  RealTypes::visit(tensor.dtype(), [&]<class T>(T /*type*/) {
    const T* own = static_cast<const T*>(result.data);
    const T* theirs = static_cast<const T*>(engine_result.data);
    if constexpr (std::is_integral_v<T>) {
      const auto [a, b] = std::mismatch(own, own + count, theirs);
      if (a != own + count) comparison = {false, infinity, example(*a, *b)};
    } else {
      comparison = compare_floats(own, theirs, count, innermost_size(tensor));
    }
  });
  return comparison;
}

bool may_be_overflow(const Comparison& comparison, std::span<const OpdockTensor> inputs) {
  const auto any_input = [&](const auto& test) {
    return std::ranges::any_of(inputs, [&](const OpdockTensor& input) {
      return DType(input.dtype).is_float() &&
             !all_elements(input, [&](auto element) { return !test(convert<double>(element)); });
    });
  };
  // A huge negative value is a mask.
  return any_input([](double value) { return value > 1e18; }) ||
         (comparison.is_engine_infinite && !any_input([](double x) { return !std::isfinite(x); }));
}

double rounding_noise(std::span<const OpdockTensor> inputs) {
  double largest = 0;
  double second = 0;
  double epsilon = 0x1p-52;
  for (const OpdockTensor& input : inputs) {
    if (!DType(input.dtype).is_float()) continue;
    // Sums of 16-bit floats are made in float32.
    if (input.dtype.bits < 64 && input.rank > 0) epsilon = 0x1p-23;
    second = std::max(second, typical_magnitude(input));
    if (second > largest) std::swap(second, largest);
  }
  return 64 * epsilon * largest * std::max(second, 1.0);
}

}  // namespace opdock::substitution
