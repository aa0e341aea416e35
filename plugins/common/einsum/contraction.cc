#include "common/einsum/contraction.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <utility>

namespace opdock::einsum {
namespace {

bool continues(const Axis& outer, const Axis& inner) {
  return outer.a == inner.size * inner.a && outer.b == inner.size * inner.b &&
         outer.c == inner.size * inner.c;
}

// Merges one pair of axes, and returns false if there is none to merge.
bool merge_pair(std::vector<Axis>& axes) {
  for (auto outer = axes.begin(); outer != axes.end(); ++outer) {
    for (Axis& inner : axes) {
      if (&inner == &*outer || !continues(*outer, inner)) continue;
      inner.size *= outer->size;
      axes.erase(outer);
      return true;
    }
  }
  return false;
}

}  // namespace

int64_t Contraction::multiply_adds() const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

int64_t Contraction::elements(int64_t Axis::* tensor) const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.*tensor != 0 ? axis.size : 1;
  return count;
}

Contraction Contraction::swapped() const {
  Contraction other = *this;
  for (Axis& axis : other.axes) std::swap(axis.a, axis.b);
  std::swap(other.conjugate_a, other.conjugate_b);
  return other;
}

Contraction Contraction::simplified() const {
  Contraction simple = *this;
  std::erase_if(simple.axes, [](const Axis& axis) { return axis.size == 1; });
  while (merge_pair(simple.axes)) {
  }
  std::ranges::sort(simple.axes, std::greater(), [](const Axis& axis) {
    return std::tuple(axis.c, std::abs(axis.a), std::abs(axis.b));
  });
  return simple;
}

}  // namespace opdock::einsum
