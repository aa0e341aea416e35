// The index arithmetic at sizes that the emulated GPU can't hold.
#include "cuda/indexing.h"

#include <gtest/gtest.h>
#include <opdock/cuda.h>

#include <random>
#include <vector>

namespace opdock::cuda {
namespace {

TEST(Divider, AgreesWithDivisionUpToTheLargestNumber) {
  std::mt19937_64 random(1);
  std::vector<int64_t> numbers{INT64_MAX};
  for (int bit = 0; bit < 63; ++bit) {
    const int64_t power = int64_t{1} << bit;
    const auto any = static_cast<int64_t>(random() >> (63 - bit));
    numbers.insert(numbers.end(), {power - 1, power, power + 1, any});
  }
  for (const int64_t divisor : numbers) {
    if (divisor == 0) continue;
    const Divider divider(divisor);
    for (const int64_t near : numbers) {
      // Rounding goes wrong first just below a multiple.
      for (const int64_t number : {near, std::max<int64_t>(near / divisor * divisor - 1, 0)}) {
        const Divider::Result result = divider.divide(number);
        ASSERT_EQ(result.quotient, number / divisor) << number << " / " << divisor;
        ASSERT_EQ(result.remainder, number % divisor) << number << " % " << divisor;
      }
    }
  }
}

TEST(Indexer, FindsOffsetsPast32Bits) {
  constexpr int64_t side = 3'000'017;
  StridedLoop<2> loop;
  loop.add_axis(side, {5 * side, -1});
  loop.add_axis(5, {side, 0});
  loop.add_axis(side, {1, side});
  const Indexer<2> indexer(loop);
  EXPECT_EQ(indexer.size(), side * 5 * side);
  const int64_t position = ((side - 1) * 5 + 3) * side + (side - 2);
  EXPECT_EQ(indexer.offsets(position),
            (Indexer<2>::Offsets{position, (side - 2) * side - (side - 1)}));
}

TEST(Grid, IsNoLargerThanAGpuAllowsAndItsThreadsCoverTheRest) {
  EXPECT_EQ(grid_for(0).blocks.x, 0U);
  EXPECT_EQ(grid_for(256).blocks.x, 1U);
  EXPECT_EQ(grid_for(257).blocks.x, 2U);
  EXPECT_EQ(grid_for(INT64_MAX).blocks.x, 2'147'483'647U);

  constexpr int64_t step = int64_t{INT32_MAX} * 256;
  std::vector<int64_t> visited;
  for (const int64_t i : Steps(7, step, 2 * step + 8)) visited.push_back(i);
  EXPECT_EQ(visited, (std::vector<int64_t>{7, step + 7, 2 * step + 7}));
}

}  // namespace
}  // namespace opdock::cuda
