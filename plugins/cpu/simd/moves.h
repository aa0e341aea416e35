// The vectorised loops of copies.
#pragma once

#include <cstdint>

#include "cpu/simd/line.h"
#include "cpu/simd/sink.h"

namespace opdock::cpu {

// Rows of consecutive floats.
template <class T>
struct Rows {
  T* data;
  int64_t stride;

  Rows from(int64_t row, int64_t column) const { return {data + row * stride + column, stride}; }
};

// How many floats stay in the nearest cache while they are transposed.
constexpr int64_t tile_area = 4096;

struct Moves {
  // Copies `rows` lines of `width` floats, whose starts lie at these strides.
  void (*copy)(Sink<float> to, int64_t to_stride, Line from, int64_t from_stride, int64_t rows,
               int64_t width);
  // to[i][j] = from[j][i], where `to` has `rows` rows of `width` floats. Both are at least 4, and
  // their product is at most tile_area.
  void (*transpose)(Rows<float> to, Rows<const float> from, int64_t rows, int64_t width);
};

// Those for this processor.
const Moves& moves();

}  // namespace opdock::cpu
