#include "hosts/check/cases/extremes.h"

#include <algorithm>
#include <cmath>

#include "hosts/check/cases/values.h"

namespace opdock::checker {
namespace {

// A row that is longer than this hides one element's share from an ordinary comparison.
constexpr int64_t long_row = 1'000;
constexpr int64_t long_sum = 500'000;

// The tensors that get such values.
bool takes(Extreme extreme, const Array& array) {
  if (array.has_values() || array.numel() == 0) return false;
  if (extreme == Extreme::wide_integers) return array.dtype.is_integer();
  if (extreme <= Extreme::masked) return array.dtype.is_float();
  return is_inexact(array.dtype);
}

void scatter(std::vector<double>& values, int64_t row, double special, Random& random) {
  for (double& value : values) {
    if (random.below(4 * row) == 0) value = random.flip() ? special : -special;
  }
  // The last element is in the tail that a vectorised loop leaves to other code.
  (random.flip() ? values.back() : values[random.below(std::ssize(values))]) = special;
}

// Rows take turns to keep their last element, a random half, their first element, and nothing.
void mask(std::vector<double>& values, int64_t row, Random& random) {
  const int64_t first_turn = random.below(4);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const std::array is_kept{i % row == row - 1, random.flip(), i % row == 0, false};
    if (!is_kept[(first_turn + i / row) % 4]) values[i] = -INFINITY;
  }
}

std::vector<double> extreme_floats(Extreme extreme, const Array& array, Random& random) {
  std::vector<double> values = array.numbers();
  const int64_t row = array.shape.empty() ? 1 : array.shape.back();
  const auto draw = [&](double middle, double reach) {
    // No value is whole, because pow of a negative number has a value there but no slope.
    for (double& value : values) value = middle + reach * (random.below(2000) - 999.37) / 1000;
  };
  const double epsilon = epsilon_of(array.dtype);
  switch (extreme) {
    case Extreme::nan:
      scatter(values, row, NAN, random);
      break;
    case Extreme::infinite:
      scatter(values, row, INFINITY, random);
      break;
    case Extreme::masked:
      mask(values, row, random);
      break;
    case Extreme::large:
      draw(0, epsilon > 0x1p-23 || random.flip() ? 200 : 10'000);
      break;
    case Extreme::negative:
      draw(epsilon > 0x1p-23 ? -120 : -1000, 4);
      break;
    case Extreme::offset:
      draw(std::round(3 / std::sqrt(epsilon)), 1);
      break;
    case Extreme::tiny:
      draw(0, array.dtype == dtype_of<Float16>() ? 0.05 : 0.001);
      break;
    case Extreme::spiked:
      values.back() = 30;
      break;
    default:
      // float32 adds these exactly up to 2^16, and then loses the fraction of each. So one running
      // total is off by 0.3%, while partial totals and wider ones stay close.
      draw(1 + 0x1p-8, 0);
  }
  return values;
}

// Two of them can be added, and many of int64.
void widen_integers(Array& array, Random& random) {
  const int bits = std::min(array.dtype.bits - 2, 55);
  const bool has_negatives = array.dtype.code == OPDOCK_TYPE_INT && random.flip();
  for (int64_t i = 0; i < array.numel(); ++i) {
    const auto value = static_cast<int64_t>(random.next() >> (64 - bits));
    array.set_integer(i, has_negatives && random.flip() ? -value : value);
  }
}

// NaN in every tensor would leave no result to compare, so only one is chosen.
const Array* choose_tensor(Extreme extreme, const OpUnderTest& op, const Call& call,
                           Random& random) {
  std::vector<const Array*> all;
  const Array* named_mask = nullptr;
  for_each_array(call, [&](const Array& array, size_t arg, size_t) {
    if (!takes(extreme, array)) return;
    all.push_back(&array);
    if (std::string_view(op.arg(arg).name).find("mask") != std::string_view::npos)
      named_mask = &array;
  });
  return extreme == Extreme::masked && named_mask != nullptr ? named_mask : random.pick(all);
}

// Wide integers may be counts if they decide a shape, and only a reduction has long sums.
bool suits_outputs(Extreme extreme, const OpUnderTest& op, const Call& call) {
  if (extreme != Extreme::wide_integers && extreme != Extreme::constant) return true;
  const Results outputs = infer(op, call);
  bool is_known = true;
  for_each_array(outputs, [&](const Array& array, size_t, size_t) {
    is_known &= array.dtype && std::ranges::count(array.shape, OPDOCK_DIM_UNKNOWN) == 0;
  });
  return is_known && (extreme != Extreme::constant || largest_size(outputs) <= most_long_sums);
}

}  // namespace

bool suits(Extreme extreme, const Call& call) {
  bool has_taker = false;
  bool has_floats = false;
  int long_tensors = 0;
  int64_t longest_axis = 0;
  for_each_array(call, [&](const Array& array, size_t, size_t) {
    has_taker |= takes(extreme, array);
    has_floats |= is_inexact(array.dtype);
    long_tensors += array.numel() > long_row ? 1 : 0;
    for (const int64_t size : array.shape) longest_axis = std::max(longest_axis, size);
  });
  if (!has_taker) return false;
  // A matrix product adds up in float32 in every library, so only one tensor may be long.
  if (extreme == Extreme::constant) return longest_axis > long_sum && long_tensors == 1;
  if (extreme == Extreme::spiked) return longest_axis > long_row && longest_axis <= long_sum;
  // Beside floats, integers are indices or counts.
  if (extreme == Extreme::wide_integers && has_floats) return false;
  return largest_size(call) <= (extreme == Extreme::offset ? long_row : 10'000);
}

bool make_extreme(Extreme extreme, const OpUnderTest& op, const Call& call, Call& filled,
                  uint64_t seed) {
  if (!suits_outputs(extreme, op, call)) return false;
  Random random{seed, static_cast<uint64_t>(extreme), static_cast<uint64_t>(largest_size(call))};
  const Array* only =
      extreme <= Extreme::masked ? choose_tensor(extreme, op, call, random) : nullptr;
  bool is_changed = false;
  for_each_array(call, [&](const Array& open, size_t arg, size_t item) {
    if (!takes(extreme, open) || (only != nullptr && only != &open)) return;
    Array& array = filled[arg].tensors[item];
    Array changed = array;
    if (extreme == Extreme::wide_integers) {
      widen_integers(changed, random);
    } else {
      changed.set_numbers(extreme_floats(extreme, array, random));
    }
    if (const std::optional<Interval> range = declared_interval(op, call, arg)) {
      std::vector<double> values = changed.numbers();
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        if (!(range->low < values[i] && values[i] < range->high)) values[i] = array.number(i);
      }
      changed.set_numbers(values);
    }
    is_changed |= changed != array;
    array = std::move(changed);
  });
  return is_changed;
}

}  // namespace opdock::checker
