// A copy whose two sides run along different axes. A block reads a tile along one, and writes it
// along the other from shared memory.
#pragma once

#include <opdock/cuda.h>

#include <cstdlib>
#include <optional>

#include "cuda/indexing.h"
#include "cuda/pack.h"

namespace opdock::cuda {

// The axis along which `from` runs, if tiles pay. The loop is in the order of `to`.
inline std::optional<int> axis_to_transpose(const StridedLoop<2>& loop) {
  constexpr int64_t shortest_side = 8;
  const auto step = [&](int axis) { return std::abs(loop.axis(axis).strides[1]); };
  const int inner = loop.rank() - 1;
  int best = inner;
  for (int axis = 0; axis < inner; ++axis) {
    if (step(axis) != 0 && step(axis) < step(best)) best = axis;
  }
  const bool pays =
      best != inner && std::min(loop.axis(best).size, loop.inner().size) >= shortest_side;
  return pays ? std::optional(best) : std::nullopt;
}

// A batch of matrices, in which `to` runs along the rows and `from` down the columns.
struct TiledLoop {
  TiledLoop(const StridedLoop<2>& loop, int down_axis, int side)
      : across(loop.inner()),
        down(loop.axis(down_axis)),
        tiles_across(divide_up(across.size, side)),
        tiles_down(divide_up(down.size, side)),
        batch(loop, [&](int axis) { return axis == down_axis || axis == loop.rank() - 1; }) {}

  OPDOCK_HOST_DEVICE int64_t tiles() const {
    return batch.size() * tiles_down.divisor() * tiles_across.divisor();
  }

  StridedLoop<2>::Axis across;
  StridedLoop<2>::Axis down;
  Divider tiles_across;
  Divider tiles_down;
  Indexer<2> batch;
};

// A line is a row or a column of a tile. Each thread takes one pack in each of several lines.
template <class T>
struct Tile {
  static constexpr int threads = 256;
  static constexpr int side = sizeof(T) <= 4 ? 64 : 32;
  static constexpr int width = pack_width<T>;
  static constexpr int packs_in_line = side / width;
  static constexpr int lines_at_once = threads / packs_in_line;
  static constexpr int turns = side / lines_at_once;
  // Lines start in different banks, which are four bytes wide.
  static constexpr int pitch = side + (sizeof(T) < 4 ? 4 / sizeof(T) : 1);
};

template <class T>
__global__ void __launch_bounds__(Tile<T>::threads)
    transpose_kernel(const __grid_constant__ TiledLoop loop, T* to, const T* from) {
  using Shape = Tile<T>;
  __shared__ T columns[Shape::side][Shape::pitch];
  const int first_line = threadIdx.x / Shape::packs_in_line;
  const int in_line = threadIdx.x % Shape::packs_in_line * Shape::width;

  for (const int64_t tile : block_stride(loop.tiles())) {
    const Divider::Result in_row = loop.tiles_across.divide(tile);
    const Divider::Result in_matrix = loop.tiles_down.divide(in_row.quotient);
    const int64_t left = in_row.remainder * Shape::side;
    const int64_t top = in_matrix.remainder * Shape::side;
    const int64_t column_count = loop.across.size - left;
    const int64_t row_count = loop.down.size - top;
    auto corner = loop.batch.offsets(in_matrix.quotient);
    for (int k = 0; k < 2; ++k) {
      corner[k] += left * loop.across.strides[k] + top * loop.down.strides[k];
    }

    // All loads are under way before the first is waited for.
    Pack<T, Shape::width> packs[Shape::turns]{};
    for (int turn = 0; turn < Shape::turns; ++turn) {
      const int column = first_line + turn * Shape::lines_at_once;
      if (column >= column_count || in_line >= row_count) continue;
      const int64_t at = column * loop.across.strides[1] + in_line * loop.down.strides[1];
      packs[turn] =
          load<Shape::width>(from + corner[1] + at, loop.down.strides[1], row_count - in_line);
    }
    for (int turn = 0; turn < Shape::turns; ++turn) {
      const int column = first_line + turn * Shape::lines_at_once;
      for (int i = 0; i < Shape::width; ++i) columns[column][in_line + i] = packs[turn].at[i];
    }
    __syncthreads();

    for (int turn = 0; turn < Shape::turns; ++turn) {
      const int row = first_line + turn * Shape::lines_at_once;
      if (row >= row_count || in_line >= column_count) continue;
      Pack<T, Shape::width> pack;
      for (int i = 0; i < Shape::width; ++i) pack.at[i] = columns[in_line + i][row];
      const int64_t at = row * loop.down.strides[0] + in_line * loop.across.strides[0];
      store(pack, to + corner[0] + at, loop.across.strides[0], column_count - in_line);
    }
    __syncthreads();
  }
}

template <class T>
void launch_transpose(cudaStream_t stream, const StridedLoop<2>& loop, int down_axis, T* to,
                      const T* from) {
  const TiledLoop tiled(loop, down_axis, Tile<T>::side);
  const Grid grid{grid_for(tiled.tiles(), 1).blocks, Tile<T>::threads};
  launch(stream, transpose_kernel<T>, grid, tiled, to, from);
}

}  // namespace opdock::cuda
