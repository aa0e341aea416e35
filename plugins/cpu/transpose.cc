#include "cpu/transpose.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cpu/share_out.h"
#include "cpu/simd/moves.h"

namespace opdock::cpu {
namespace {

using Loop = StridedLoop<2>;
constexpr size_t target = 0;
constexpr size_t source = 1;

// A copy as planes of rows and columns. Columns are the axis along which the target lies.
struct Planes {
  Loop starts;
  Loop::Axis rows{1, {}};
  Loop::Axis columns;
};

// Rows are the other axis along which the source lies closest, so that a tile of a plane is
// compact on both sides.
Planes planes_of(const Loop& loop) {
  const Loop sorted = loop.in_memory_order(target);
  const auto step = [&](int axis) { return std::abs(sorted.axis(axis).strides[source]); };
  int closest = sorted.rank() - 2;
  for (int i = closest - 1; i >= 0; --i) {
    if (step(i) != 0 && step(i) < step(closest)) closest = i;
  }
  Planes planes{.columns = sorted.inner()};
  for (int i = 0; i + 1 < sorted.rank(); ++i) {
    if (i == closest) {
      planes.rows = sorted.axis(i);
    } else {
      planes.starts.add_axis(sorted.axis(i).size, sorted.axis(i).strides);
    }
  }
  return planes;
}

struct Tile {
  float* to;
  const float* from;
  int64_t rows;
  int64_t width;
};

// Rounds down to whole cache lines, if there is one.
int64_t whole_lines(int64_t floats) { return floats < 16 ? floats : floats / 16 * 16; }

// Cuts every plane into tiles of at most tile_area elements, which are `widest` wide unless the
// plane has too few rows to fill them, and calls body(tile) on the host's threads.
template <class Body>
void for_each_tile(const Context& ctx, const Planes& planes, int64_t widest, float* to,
                   const float* from, const Body& body) {
  const Loop::Axis& rows = planes.rows;
  const Loop::Axis& columns = planes.columns;
  const int64_t width =
      std::min(columns.size, std::max(widest, whole_lines(tile_area / rows.size)));
  const int64_t height =
      rows.size * width <= tile_area ? rows.size : whole_lines(tile_area / width);
  const int64_t across = pieces_in(columns.size, width);
  const int64_t per_plane = across * pieces_in(rows.size, height);

  const auto visit = [&](int64_t index, int64_t to_start, int64_t from_start) {
    const int64_t i = index == 0 ? 0 : index / across * height;
    const int64_t j = index == 0 ? 0 : index % across * width;
    body(Tile{to + to_start + i * rows.strides[target] + j * columns.strides[target],
              from + from_start + i * rows.strides[source] + j * columns.strides[source],
              std::min(height, rows.size - i), std::min(width, columns.size - j)});
  };
  const Loop::Offsets steps = planes.starts.inner().strides;
  const auto piece = [&](int64_t begin, int64_t end) {
    int64_t index = begin % per_plane;
    int64_t left = end - begin;
    const auto run = [&](const Loop::Offsets& at, int64_t count) {
      for (int64_t k = 0; k < count; ++k, index = 0) {
        for (; index < per_plane && left > 0; ++index, --left) {
          visit(index, at[target] + k * steps[target], at[source] + k * steps[source]);
        }
      }
    };
    planes.starts.for_each_run(begin / per_plane, pieces_in(end, per_plane), run);
  };
  share_out(ctx, planes.starts.size() * per_plane, width * height, piece);
}

// Without vectors, and down the columns of a tile that is narrow.
void copy_elements(Tile tile, Loop::Offsets down, Loop::Offsets along) {
  if (tile.width < 8 && tile.width < tile.rows) {
    std::swap(tile.rows, tile.width);
    std::swap(down, along);
  }
  for (int64_t i = 0; i < tile.rows; ++i, tile.to += down[target], tile.from += down[source]) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < tile.width; ++j) {
      tile.to[j * along[target]] = tile.from[j * along[source]];
    }
  }
}

}  // namespace

void copy_strided(const Context& ctx, const Loop& loop, Sink<float> to, const float* from) {
  if (loop.size() == 0) return;
  const Planes planes = planes_of(loop);
  const Loop::Offsets down = planes.rows.strides;
  const Loop::Offsets along = planes.columns.strides;
  const Moves& move = moves();
  const bool has_lines = planes.columns.size >= 8 && (along[source] == 1 || along[source] == 0);
  if (along[target] == 1 && has_lines) {
    for_each_tile(ctx, planes, tile_area, to.data, from, [&](const Tile& tile) {
      move.copy({tile.to, to.streams}, down[target], {tile.from, along[source] == 0}, down[source],
                tile.rows, tile.width);
    });
  } else if (along[target] == 1 && down[source] == 1) {
    for_each_tile(ctx, planes, 128, to.data, from, [&](const Tile& tile) {
      if (tile.rows < 4 || tile.width < 4) return copy_elements(tile, down, along);
      move.transpose({tile.to, down[target]}, {tile.from, along[source]}, tile.rows, tile.width);
    });
  } else {
    for_each_tile(ctx, planes, 64, to.data, from,
                  [&](const Tile& tile) { copy_elements(tile, down, along); });
  }
}

}  // namespace opdock::cpu
