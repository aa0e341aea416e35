// Finds the elements that are not zero.
#pragma once

#include <opdock/cuda.h>

#include <cstdint>

#include "cuda/pack.h"

namespace opdock::cuda {

class NonzeroSearch {
 public:
  // Counts them among `size` consecutive elements. It waits for the stream, since the caller needs
  // the count.
  NonzeroSearch(const Context& ctx, DType dtype, const void* data, int64_t size);

  int64_t count() const { return count_; }

  // Writes [count, rank] indices into `shape`, in row-major order.
  void write_indices(const Context& ctx, Span<const int64_t> shape, int64_t* out) const;

  // The elements as bytes, so that one kernel serves every dtype. Each block has a stretch of them.
  struct Haystack {
    const uint8_t* bytes;
    int64_t size;
    int64_t stretch;
    int element_size;
    Pack<uint8_t, widest_access> masks;  // all bits but the signs of floats
    unsigned leaders;                    // a bit for each element's first byte in a pack
  };

 private:
  Haystack haystack_{};
  int blocks_ = 0;
  int64_t* counts_ = nullptr;  // of each block, on the GPU
  int64_t count_ = 0;
};

}  // namespace opdock::cuda
