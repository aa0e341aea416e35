// Plans copies from a box of a strided tensor to whole vectors.
#pragma once

#include <span>
#include <vector>

#include "cpu/contraction/microkernels.h"
#include "cpu/contraction/tiling.h"

namespace opdock::cpu {

// The sizes of an element and of a vector, in bytes.
struct VectorShape {
  int64_t element_size;
  int64_t size;

  int64_t lanes() const { return size / element_size; }
};

// The vectors that hold these offsets in order. Those that are scattered add to the table. With
// `overlaps`, the last reaches back into the one before it so as to be whole.
std::vector<Lanes> split_into_vectors(std::span<const int64_t> offsets, VectorShape vector,
                                      bool overlaps, std::vector<int64_t>& table);

// Orders the loops so that the source is read as it lies, and chooses the chunk.
void finish(Packing& packing, VectorShape vector);

// A packed block of one side of a matrix product. The positions of the first `lane_axes` free axes
// fill the lanes, and the last vector is padded; the other free axes repeat that. Each vector has a
// column to itself, with `depth_step` bytes for each position of the depth.
struct PackedLayout {
  VectorShape vector;
  size_t lane_axes = 0;
  int64_t depth_step = 0;
  int64_t column_stride = 0;
  bool overlaps = false;  // as in split_into_vectors; not for packed_offsets

  int64_t column_count(std::span<const Axis> free) const;
  Packing packing(std::span<const Axis> free, std::span<const Axis> depth, Side side) const;
  // Where each position of the free axes goes.
  std::vector<int64_t> packed_offsets(std::span<const Axis> free) const;
  // Where each column's lanes lie in c.
  std::vector<Lanes> columns_in_result(std::span<const Axis> free,
                                       std::vector<int64_t>& table) const;
};

}  // namespace opdock::cpu
