// The loop of every elementwise kernel.
#pragma once

#include <opdock/context.h>

#include <algorithm>
#include <array>
#include <type_traits>

#include "common/strided_loop.h"
#include "cpu/share_out.h"
#include "cpu/simd/formulas.h"
#include "cpu/transpose.h"

namespace opdock::cpu {
namespace map_detail {

// Floats with strides for the shape of the output.
struct Input {
  const float* data;
  Span<const int64_t> strides;
};

// The loop has the strides of `out` and then those of the inputs, whose steps are 0 or 1.
template <size_t N, class Result>
void run(const Context& ctx, Formula<N, Result> formula, int64_t cost,
         const StridedLoop<N + 1>& loop, Sink<Result> out, const std::array<Input, N>& inputs) {
  share_out(ctx, loop.size(), cost, [&](int64_t begin, int64_t end) {
    std::array<Line, N> lines;
    for (size_t k = 0; k < N; ++k) lines[k].repeats = loop.inner().strides[k + 1] == 0;
    loop.for_each_run(begin, end, [&](const auto& at, int64_t count) {
      for (size_t k = 0; k < N; ++k) lines[k].data = inputs[k].data + at[k + 1];
      formula(out.from(at[0]), lines, count);
    });
  });
}

template <size_t N>
StridedLoop<N + 1> loop_of(Span<const int64_t> shape, Span<const int64_t> out_strides,
                           const std::array<Input, N>& inputs) {
  std::array<Span<const int64_t>, N + 1> strides{out_strides};
  for (size_t k = 0; k < N; ++k) strides[k + 1] = inputs[k].strides;
  return {shape, strides};
}

// Whether a formula can go along the runs as they are: with steps of 0 or 1, and not too short.
template <size_t N>
bool suits_vectors(const StridedLoop<N>& loop) {
  const auto& [size, steps] = loop.inner();
  return std::ranges::all_of(steps, [](int64_t step) { return step == 0 || step == 1; }) &&
         (size >= 64 || loop.size() <= 16 * size);
}

// An input that does not suit vectors is first copied to the layout of `out`: into `out` itself
// where that is free, so that it takes no memory.
template <size_t N, class Result>
[[gnu::noinline]] void map(const Context& ctx, Formula<N, Result> formula, int64_t cost,
                           Span<const int64_t> shape, Span<const int64_t> strides, Result* out,
                           std::array<Input, N> inputs) {
  const auto out_is_read = [&] {
    return std::ranges::count(inputs, static_cast<const void*>(out), &Input::data) > 0;
  };
  const auto run_over = [&](const StridedLoop<N + 1>& loop) {
    // What is read is in the cache already, so streaming would save nothing.
    const Sink<Result> sink = out_is_read() ? Sink<Result>{out} : sink_for(out, loop.size());
    run(ctx, formula, cost, loop, sink, inputs);
  };
  if (const auto loop = loop_of(shape, strides, inputs); suits_vectors(loop)) return run_over(loop);

  for (Input& input : inputs) {
    const StridedLoop<2> loop(shape, {strides, input.strides});
    if (suits_vectors(loop)) continue;
    const bool out_is_free = std::is_same_v<Result, float> && !out_is_read();
    float* copy = out_is_free ? reinterpret_cast<float*>(out) : ctx.scratch<float>(loop.size());
    copy_strided(ctx, loop, {copy}, input.data);
    input = {copy, strides};
  }
  run_over(loop_of(shape, strides, inputs));
}

}  // namespace map_detail

// Sets each element of the row-major `out` to the formula of the inputs' elements there. An input
// is anything that has data(), and strides() for the shape of `out`. See share_out.h for Cost.
template <int64_t Cost = plain_cost, size_t N, class Result, class Output, class... Inputs>
void map(const Context& ctx, Formula<N, Result> formula, const Output& out,
         const Inputs&... inputs) {
  static_assert(sizeof...(Inputs) == N);
  map_detail::map<N>(ctx, formula, Cost, out.shape(), out.strides(), out.data(),
                     {map_detail::Input{inputs.data(), inputs.strides()}...});
}

}  // namespace opdock::cpu
