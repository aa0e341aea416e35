// The loop of every elementwise kernel.
#pragma once

#include "common/strided_loop.h"
#include "standard/elements.h"
#include "standard/loops/parallel.h"

#include <array>
#include <utility>

namespace standard_ops {
namespace map_detail {

// Elements at even steps.
template <class T>
struct Line {
  T* data;
  int64_t step;
};

// `count` elements in each of N tensors.
template <size_t N>
struct Run {
  const std::array<int64_t, N>& offsets;
  const std::array<int64_t, N>& steps;
  int64_t count;

  template <class T>
  Line<T> line(size_t k, T* data) const {
    return {data + offsets[k], steps[k]};
  }
};

template <size_t N>
[[gnu::noinline]] void for_each_run(const Context& ctx, Span<const int64_t> shape,
                                    const std::array<Span<const int64_t>, N>& strides,
                                    FunctionRef<void(const Run<N>&)> body) {
  const StridedLoop<N> loop(shape, strides);
  parallel_runs(ctx, loop, [&](const auto& offsets, int64_t count) {
    body({offsets, loop.inner().strides, count});
  });
}

template <class Function, class Result, class... Ts>
void map_line(Function function, int64_t count, Line<Result> out, Line<Ts>... inputs) {
  for (int64_t i = 0; i < count; ++i) {
    out.data[i * out.step] = static_cast<Result>(function(widen(inputs.data[i * inputs.step])...));
  }
}

template <size_t... K, class Function, class Output, class... Inputs>
void map(std::index_sequence<K...> /*input_indices*/, const Context& ctx, const Function& function,
         const Output& out, const Inputs&... inputs) {
  constexpr size_t n = 1 + sizeof...(Inputs);
  for_each_run<n>(ctx, out.shape(), {out.strides(), inputs.strides()...}, [&](const Run<n>& run) {
    map_line(function, run.count, run.line(0, out.data()), run.line(K + 1, inputs.data())...);
  });
}

}  // namespace map_detail

// Sets each element of `out` to function(the inputs' elements there...), with 16-bit floats passed
// as float. An input is anything that has data(), and strides() for the shape of `out`.
template <class Function, class Output, class... Inputs>
void map(const Context& ctx, const Function& function, const Output& out, const Inputs&... inputs) {
  map_detail::map(std::index_sequence_for<Inputs...>(), ctx, function, out, inputs...);
}

}  // namespace standard_ops
