#include "cuda/rows/rows.h"

#include <algorithm>
#include <bit>

#include "cuda/pack.h"

namespace opdock::cuda {
namespace {

constexpr int pack_bytes = widest_access;
// For the static shared memory of teams.cuh: softmax in float64 has the most, a little over 4 KiB.
constexpr int reserved_bytes = 8 << 10;
// Threads wait for each load of a row that has gaps, so those need several blocks to a processor.
constexpr int most_bytes_with_gaps = 32 << 10;

bool is_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % pack_bytes == 0;
}

// A lane has up to four packs, or up to eight if that keeps the team within a warp.
Teams teams_for_rows(int64_t packs, int64_t step) {
  const auto lanes = static_cast<int64_t>(std::bit_ceil<uint64_t>(divide_up(packs, 4)));
  if (step > 1) {
    const auto adjacent = static_cast<int64_t>(std::bit_ceil<uint64_t>(step));
    return teams_of(std::min(lanes, usual_threads / std::min<int64_t>(adjacent, warp_size)), true);
  }
  return teams_of(lanes == 2 * warp_size ? warp_size : std::min<int64_t>(lanes, most_lanes), false);
}

}  // namespace

RowShape row_shape(const TensorView& x, int first, int end) {
  RowShape shape{1, 1, 1};
  for (int axis = 0; axis < x.rank(); ++axis) {
    (axis < first ? shape.outer : axis < end ? shape.length : shape.step) *= x.dim(axis);
  }
  return shape;
}

Rows::Rows(const Context& ctx, const TensorView& x, const RowShape& shape, int inputs,
           Span<const void* const> others)
    : count(shape.outer * shape.step),
      length(shape.length),
      step(shape.step),
      most_shared_bytes(ctx.attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - reserved_bytes) {
  const int64_t width = pack_bytes / static_cast<int64_t>(x.dtype().size());
  // Packs end where memory is aligned, so a row that starts elsewhere may need one more.
  const bool starts_are_aligned = is_aligned(x.raw()->data) && length % width == 0;
  const int64_t packs =
      divide_up(length + (shape.step > 1 || starts_are_aligned ? 0 : width - 1), width);
  teams = teams_for_rows(packs, shape.step);

  const int slot_bytes = inputs * teams.threads() * pack_bytes;
  const int room = shape.step > 1 ? most_bytes_with_gaps : most_shared_bytes;
  slots = static_cast<int>(std::min<int64_t>(divide_up(packs, teams.lanes()), room / slot_bytes));
  shared_bytes = slots * slot_bytes;
  are_plain = shape.step == 1 && starts_are_aligned && slots * teams.lanes() >= packs &&
              std::ranges::all_of(others, is_aligned);
}

}  // namespace opdock::cuda
