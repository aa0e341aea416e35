#include "hosts/engines/substitution/layout.h"

#include <algorithm>
#include <numeric>

namespace opdock::substitution {

std::optional<AxisOrder> axis_order_of(const OpdockTensor& tensor) {
  AxisOrder order(tensor.rank);
  std::iota(order.rbegin(), order.rend(), 0);
  // An axis of size 1 has the same stride as the next one out, and so goes before it.
  std::ranges::stable_sort(
      order, {}, [&](int axis) { return std::pair(tensor.strides[axis], tensor.shape[axis] > 1); });
  const std::vector<int64_t> strides = strides_in(order, {tensor.shape, order.size()});
  if (!std::equal(strides.begin(), strides.end(), tensor.strides)) return std::nullopt;
  return order;
}

std::vector<int64_t> strides_in(const AxisOrder& order, std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size());
  int64_t stride = 1;
  for (const int axis : order) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace opdock::substitution
