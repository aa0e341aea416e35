// Stands in for CUB, and promises no more than its manual does.
#pragma once

#include <numeric>

namespace cub {

template <class T, int Threads>
class BlockScan {
 public:
  // To use it again, a block must first wait at a barrier.
  struct TempStorage {
    T values[Threads];
  };

  explicit BlockScan(TempStorage& storage) : values_(storage.values) {}

  void ExclusiveSum(T value, T& before, T& total) {
    if (blockDim.x != Threads) emulator::give_up("a BlockScan is for blocks of another size");
    values_[threadIdx.x] = value;
    __syncthreads();
    before = std::accumulate(values_, values_ + threadIdx.x, T{});
    total = std::accumulate(values_ + threadIdx.x, values_ + Threads, before);
  }

 private:
  T* values_;
};

}  // namespace cub
