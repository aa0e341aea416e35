// The loop of every elementwise kernel.
#pragma once

#include <opdock/context.h>

#include <algorithm>
#include <array>

#include "common/strided_loop.h"
#include "cpu/share_out.h"
#include "cpu/simd/formulas.h"

namespace opdock::cpu {

// The loop has the strides of `out`, which is row-major, and then those of the inputs.
template <size_t N, class Result>
[[gnu::noinline]] void map_loop(const Context& ctx, Formula<N, Result> formula, int64_t cost,
                                const StridedLoop<N + 1>& loop, Result* out,
                                const std::array<const float*, N>& inputs) {
  const auto& steps = loop.inner().strides;
  const bool gathers =
      std::ranges::any_of(steps, [](int64_t step) { return step < 0 || step > 1; });
  const int64_t most = gathers ? gather_capacity : loop.size();
  // An output that is also an input has been read into the cache already.
  const bool is_in_place = std::ranges::count(inputs, static_cast<const void*>(out)) > 0;
  const Sink<Result> sink = is_in_place ? Sink<Result>{out} : sink_for(out, loop.size());
  const auto run = [&](const auto& at, int64_t count) {
    std::array<std::array<float, gather_capacity>, N> buffers;
    for (int64_t i = 0; i < count; i += most) {
      const int64_t size = std::min(most, count - i);
      std::array<Line, N> lines;
      for (size_t k = 0; k < N; ++k) {
        const int64_t step = steps[k + 1];
        lines[k] = line_of(inputs[k] + at[k + 1] + i * step, step, size, buffers[k].data());
      }
      formula(sink.from(at[0] + i), lines, size);
    }
  };
  share_out(ctx, loop.size(), cost,
            [&](int64_t begin, int64_t end) { loop.for_each_run(begin, end, run); });
}

// Sets each element of the row-major `out` to the formula of the inputs' elements there. An input
// is anything that has data(), and strides() for the shape of `out`. See share_out.h for Cost.
template <int64_t Cost = plain_cost, size_t N, class Result, class Output, class... Inputs>
void map(const Context& ctx, Formula<N, Result> formula, const Output& out,
         const Inputs&... inputs) {
  static_assert(sizeof...(Inputs) == N);
  const StridedLoop<N + 1> loop(out.shape(), {out.strides(), inputs.strides()...});
  map_loop<N>(ctx, formula, Cost, loop, out.data(), {inputs.data()...});
}

}  // namespace opdock::cpu
