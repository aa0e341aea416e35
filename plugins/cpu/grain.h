// How much work is worth another thread.
#pragma once

#include <algorithm>
#include <cstdint>

namespace opdock::cpu {

// The cost of an element, in units of one that is only added or copied.
constexpr int64_t plain_cost = 1;
constexpr int64_t exponential_cost = 4;

// The grain for `count` items that each have this cost. Work of a few microseconds stays on the
// calling thread. More is cut much finer than that, so that the threads get equal shares.
constexpr int64_t grain_for(int64_t count, int64_t cost) {
  constexpr int64_t worth_sharing = 1 << 15;
  constexpr int64_t least_piece = 1 << 12;
  if (count * cost <= worth_sharing) return count;
  return std::max<int64_t>(least_piece / cost, 1);
}

constexpr int64_t pieces_in(int64_t count, int64_t piece) { return (count + piece - 1) / piece; }

}  // namespace opdock::cpu
