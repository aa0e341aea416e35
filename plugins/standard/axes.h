// Axis attributes, and the axes of a tensor in the text of a rule.
#pragma once

#include <opdock/ext/unknown_values.h>
#include <opdock/meta_tensor.h>

#include <algorithm>
#include <bitset>
#include <string_view>

namespace standard_ops {

using namespace opdock;

using AxisSet = std::bitset<OPDOCK_MAX_RANK>;

// At compile time, an attribute that comes from a tensor.
inline bool is_unknown(int64_t number) { return number == OPDOCK_INT_UNKNOWN; }
inline bool has_unknown(Span<const int64_t> numbers) {
  return std::ranges::any_of(numbers, is_unknown);
}

// Like normalize_axis, but a scalar counts as one element along axis 0, as it does in PyTorch.
inline int axis_or_scalar(int64_t axis, int rank) {
  return normalize_axis(axis, std::max(rank, 1));
}

// Checks an axis of an op's argument x, which is taken to have `rank` axes.
inline void check_axis(int64_t axis, int rank, const Meta& x) {
  require(axis >= -rank && axis < rank, "axis ", axis, " is out of range for x (shape ", x, ")");
}

inline void check_axis_or_scalar(int64_t axis, const Meta& x) {
  check_axis(axis, std::max(x.rank(), 1), x);
}

// An operand with the factors d0, d1 and so on, of which those in `whole` are never sharded.
struct Factors {
  int rank = 0;
  AxisSet whole;
};

inline RuleWriter& operator<<(RuleWriter& rule, const Factors& factors) {
  for (int i = 0; i < factors.rank; ++i) rule << (factors.whole[i] ? " !d" : " d") << i;
  return rule;
}

}  // namespace standard_ops
