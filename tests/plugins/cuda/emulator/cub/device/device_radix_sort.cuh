// Stands in for CUB, and promises no more than its manual does.
#pragma once

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

namespace cub {

struct DeviceRadixSort {
  // Stable, and by those bits of the keys alone.
  template <class Key, class Item>
  static cudaError_t SortPairs(void* memory, size_t& bytes, const Key* keys, Key* sorted_keys,
                               const Item* items, Item* sorted_items, int64_t count, int first_bit,
                               int end_bit, cudaStream_t stream) {
    const size_t needed = count * sizeof(Key) + 1;
    if (memory == nullptr) {
      bytes = needed;
      return cudaSuccess;
    }
    if (bytes < needed) return cudaErrorInvalidValue;
    return emulator::enqueue(stream, [=] {
      std::memset(memory, -1, needed);
      std::vector<int64_t> order(count);
      std::iota(order.begin(), order.end(), 0);
      const auto digits = [=](int64_t i) { return keys[i] % (Key{1} << end_bit) >> first_bit; };
      std::stable_sort(order.begin(), order.end(),
                       [=](int64_t i, int64_t j) { return digits(i) < digits(j); });
      for (int64_t i = 0; i < count; ++i) {
        sorted_keys[i] = keys[order[i]];
        sorted_items[i] = items[order[i]];
      }
    });
  }
};

}  // namespace cub
