// How much work is worth another thread.
#pragma once

#include <algorithm>
#include <cstdint>

namespace opdock::cpu {

// The cost of an element, in units of one that is only added or copied.
constexpr int64_t plain_cost = 1;
constexpr int64_t exponential_cost = 4;

// The grain for items of this cost. Such a piece takes a few microseconds, which is about what it
// costs to hand it to a worker that is awake.
constexpr int64_t grain_for(int64_t cost) {
  return std::max<int64_t>((int64_t{1} << 15) / std::max<int64_t>(cost, 1), 1);
}

constexpr int64_t pieces_in(int64_t count, int64_t piece) { return (count + piece - 1) / piece; }

}  // namespace opdock::cpu
