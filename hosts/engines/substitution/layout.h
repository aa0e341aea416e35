// The order in which a result's axes lie in memory. It is learnt from the engine's own result, so
// that opdock's has the same strides at any size.
#pragma once

#include <opdock/abi.h>

#include <optional>
#include <span>
#include <vector>

namespace opdock::substitution {

// The innermost axis first: {1, 0} for a row-major matrix.
using AxisOrder = std::vector<int>;

// Nothing if the tensor has gaps or overlaps, or other strides that no order gives.
std::optional<AxisOrder> axis_order_of(const OpdockTensor& tensor);

std::vector<int64_t> strides_in(const AxisOrder& order, std::span<const int64_t> shape);

}  // namespace opdock::substitution
