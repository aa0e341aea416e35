// Stands in for CUB, and promises no more than its manual does.
#pragma once

#include <array>
#include <cstring>

namespace cub {

template <int Threads, class T>
T ShuffleIndex(T value, int source, unsigned mask) {
  std::array<uint64_t, (sizeof(T) + 7) / 8> words{};
  std::memcpy(words.data(), &value, sizeof value);
  for (uint64_t& word : words) word = __shfl_sync(mask, word, source, Threads);
  std::memcpy(&value, words.data(), sizeof value);
  return value;
}

template <class T>
class WarpReduce {
 public:
  struct TempStorage {
    T values[warpSize];
  };

  explicit WarpReduce(TempStorage& storage) : values_(storage.values) {}

  // Only the head of each segment gets a result.
  template <class Combine>
  T HeadSegmentedReduce(T value, bool is_head, Combine combine) {
    values_[emulator::lane()] = value;
    const unsigned heads = __ballot_sync(~0U, is_head);
    for (int lane = emulator::lane() + 1; is_head && lane < warpSize; ++lane) {
      if ((heads >> lane & 1) != 0) break;
      value = combine(value, values_[lane]);
    }
    __syncwarp();
    if (!is_head) std::memset(&value, -1, sizeof value);
    return value;
  }

 private:
  T* values_;
};

}  // namespace cub
