#include "cuda/rows/nonzero.h"

#include <cub/block/block_scan.cuh>
#include <numeric>
#include <vector>

#include "cuda/device/capture.h"
#include "cuda/indexing.h"
#include "cuda/kernels.h"
#include "cuda/range.h"
#include "cuda/reduction/teams.cuh"

namespace opdock::cuda {
namespace {

using Haystack = NonzeroSearch::Haystack;

constexpr int pack_bytes = widest_access;
constexpr int tile_bytes = usual_threads * pack_bytes;
constexpr int most_blocks = 1024;

struct Shape {
  int rank;
  Divider sizes[OPDOCK_MAX_RANK];
};

// Where the tiles of this block's stretch start.
__device__ Steps tiles_of(const Haystack& haystack) {
  const int64_t begin = blockIdx.x * haystack.stretch;
  const int64_t end = begin + haystack.stretch;
  return {begin, tile_bytes, end < haystack.size ? end : haystack.size};
}

// Of the pack at that offset: a bit at the first byte of each element that is not zero.
__device__ unsigned marks_at(const Haystack& haystack, int64_t at) {
  const int64_t left = haystack.size - at;
  if (left <= 0) return 0;
  const auto bytes = load<pack_bytes>(haystack.bytes + at, 1, left);
  unsigned marks = 0;
  for (int i = 0; i < pack_bytes; ++i) {
    if ((bytes.at[i] & haystack.masks.at[i]) != 0) marks |= 1U << i;
  }
  if (left < pack_bytes) marks &= (1U << left) - 1;
  for (int span = 1; span < haystack.element_size; span *= 2) marks |= marks >> span;
  return marks & haystack.leaders;
}

__global__ void __launch_bounds__(usual_threads)
    count_kernel(const __grid_constant__ Haystack haystack, Teams block, int64_t* counts) {
  int64_t count = 0;
  for (const int64_t tile : tiles_of(haystack)) {
    count += __popc(marks_at(haystack, tile + threadIdx.x * pack_bytes));
  }
  count = fold_adjacent_lanes<Add>(count, block);
  if (threadIdx.x == 0) counts[blockIdx.x] = count;
}

__global__ void __launch_bounds__(usual_threads)
    write_kernel(const __grid_constant__ Haystack haystack, Teams block, const int64_t* counts,
                 const __grid_constant__ Shape shape, int64_t* out) {
  using Scan = cub::BlockScan<int, usual_threads>;
  __shared__ Scan::TempStorage storage;

  int64_t found = 0;  // before this tile
  for (const int64_t earlier : Steps(threadIdx.x, usual_threads, blockIdx.x)) {
    found += counts[earlier];
  }
  found = fold_adjacent_lanes<Add>(found, block);

  for (const int64_t tile : tiles_of(haystack)) {
    const int64_t at = tile + threadIdx.x * pack_bytes;
    unsigned marks = marks_at(haystack, at);
    int before = 0;
    int in_tile = 0;
    Scan(storage).ExclusiveSum(__popc(marks), before, in_tile);
    __syncthreads();
    for (int64_t row = found + before; marks != 0; marks &= marks - 1, ++row) {
      int64_t position = (at + __ffs(marks) - 1) >> (__ffs(haystack.element_size) - 1);
      for (int axis = shape.rank - 1; axis >= 0; --axis) {
        const Divider::Result split = shape.sizes[axis].divide(position);
        out[row * shape.rank + axis] = split.remainder;
        position = split.quotient;
      }
    }
    found += in_tile;
  }
}

Haystack haystack_of(DType dtype, const void* data, int64_t count) {
  const int size = static_cast<int>(dtype.size());
  Haystack haystack{static_cast<const uint8_t*>(data), count * size};
  haystack.stretch = divide_up(divide_up(haystack.size, tile_bytes), most_blocks) * tile_bytes;
  haystack.element_size = size;
  const bool has_signed_zero = dtype.is_float() || dtype.is_complex();
  const int real_size = dtype.is_complex() ? size / 2 : size;
  for (int i = 0; i < pack_bytes; ++i) {
    haystack.masks.at[i] = has_signed_zero && (i + 1) % real_size == 0 ? 0x7f : 0xff;
    if (i % size == 0) haystack.leaders |= 1U << i;
  }
  return haystack;
}

void nonzero(Context& ctx, In<void> condition, Pending<Out<int64_t>> pending) {
  const Range range("nonzero");
  const NonzeroSearch search(ctx, condition.dtype(), condition.data(), condition.numel());
  const Out<int64_t> out = ctx.allocate(pending, {search.count(), condition.rank()});
  search.write_indices(ctx, condition.shape(), out.data());
}

}  // namespace

NonzeroSearch::NonzeroSearch(const Context& ctx, DType dtype, const void* data, int64_t size) {
  if (size == 0) return;
  require(capture_of(ctx.stream()) == no_capture,
          "the size of the result depends on data, so a CUDA graph can't capture this call");

  haystack_ = haystack_of(dtype, data, size);
  blocks_ = static_cast<int>(divide_up(haystack_.size, haystack_.stretch));
  counts_ = ctx.scratch<int64_t>(blocks_);
  ctx.launch(count_kernel, {dim3(blocks_), dim3(usual_threads)}, haystack_,
             teams_of(usual_threads, false), counts_);
  const BesideCapture beside;
  std::vector<int64_t> counts(blocks_);
  check(cudaMemcpyAsync(counts.data(), counts_, blocks_ * sizeof(int64_t), cudaMemcpyDeviceToHost,
                        ctx.stream()),
        "reading the counts");
  check(cudaStreamSynchronize(ctx.stream()), "waiting for the counts");
  count_ = std::reduce(counts.begin(), counts.end());
}

void NonzeroSearch::write_indices(const Context& ctx, Span<const int64_t> shape,
                                  int64_t* out) const {
  if (count_ == 0 || shape.empty()) return;
  Shape dividers{static_cast<int>(shape.size())};
  for (size_t axis = 0; axis < shape.size(); ++axis) dividers.sizes[axis] = Divider(shape[axis]);
  ctx.launch(write_kernel, {dim3(blocks_), dim3(usual_threads)}, haystack_,
             teams_of(usual_threads, false), counts_, dividers, out);
}

void add_nonzero_kernels(PluginBuilder& plugin) { plugin.extend("nonzero").kernel(nonzero); }

}  // namespace opdock::cuda
