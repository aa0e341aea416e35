// The one kernel of all element-wise work: out = function(inputs...), with any strides.
#pragma once

#include <opdock/cuda.h>

#include <utility>

#include "cuda/indexing.h"
#include "cuda/pack.h"

namespace opdock::cuda {

// A loop whose rows, along its innermost axis, are cut into packs: one for each thread.
template <size_t N>
struct PackedLoop {
  PackedLoop(const StridedLoop<N>& loop, int width)
      : row_size(loop.inner().size),
        steps(loop.inner().strides),
        packs_in_row(divide_up(row_size, width)),
        rows(loop, [&](int axis) { return axis == loop.rank() - 1; }) {}

  OPDOCK_HOST_DEVICE int64_t packs() const { return rows.size() * packs_in_row.divisor(); }

  int64_t row_size;
  std::array<int64_t, N> steps;
  Divider packs_in_row;
  Indexer<N> rows;
};

template <class Result, int Width, class Function, class... Ts>
__device__ Pack<Result, Width> apply_to_packs(const Function& function,
                                              const Pack<Ts, Width>&... packs) {
  Pack<Result, Width> results;
  for (int i = 0; i < Width; ++i) results.at[i] = static_cast<Result>(function(packs.at[i]...));
  return results;
}

template <class Function, class Result, class... Ts, size_t... Input>
__device__ void map_pack(const Function& function, const PackedLoop<1 + sizeof...(Ts)>& loop,
                         int64_t pack, std::index_sequence<Input...> /*inputs*/, Result* out,
                         const Ts*... inputs) {
  constexpr int width = pack_width<Result, Ts...>;
  const Divider::Result place = loop.packs_in_row.divide(pack);
  const int64_t column = place.remainder * width;
  const int64_t left = loop.row_size - column;
  auto at = loop.rows.offsets(place.quotient);
  for (size_t k = 0; k < at.size(); ++k) at[k] += column * loop.steps[k];
  store(apply_to_packs<Result, width>(
            function, load<width>(inputs + at[Input + 1], loop.steps[Input + 1], left)...),
        out + at[0], loop.steps[0], left);
}

// The output may be an input, since a thread reads all of its elements before it writes any.
template <class Function, class Result, class... Ts>
__global__ void map_kernel(const __grid_constant__ Function function,
                           const __grid_constant__ PackedLoop<1 + sizeof...(Ts)> loop, Result* out,
                           const Ts*... inputs) {
  for (const int64_t pack : grid_stride(loop.packs())) {
    map_pack(function, loop, pack, std::index_sequence_for<Ts...>(), out, inputs...);
  }
}

// The loop has the strides of `out`, then those of each input.
template <class Function, class Result, class... Ts>
void launch_map(cudaStream_t stream, const Function& function,
                const StridedLoop<1 + sizeof...(Ts)>& loop, Result* out, const Ts*... inputs) {
  if (loop.size() == 0) return;
  const PackedLoop<1 + sizeof...(Ts)> packed(loop.in_memory_order(0), pack_width<Result, Ts...>);
  launch(stream, map_kernel<Function, Result, Ts...>, grid_for(packed.packs()), function, packed,
         out, inputs...);
}

}  // namespace opdock::cuda
