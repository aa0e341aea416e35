// Applies a formula to strided tensors of one shape.
#pragma once

#include <opdock/cuda.h>

#include <array>

#include "common/strided_loop.h"
#include "cuda/elementwise/formulas.h"

namespace opdock::cuda {

// The output, then the inputs.
template <size_t N>
struct MapOperands {
  StridedLoop<N> loop;
  std::array<void*, N> data;
  DType dtype;  // of the inputs
};

// map.cu has this for each formula in formulas.h.
template <class Function>
void queue_map(cudaStream_t stream, const Function& formula,
               const MapOperands<Function::arity + 1>& operands);

template <class Function, class... Others>
void map(const Context& ctx, const Function& formula, const TensorView& out,
         const TensorView& first, const Others&... others) {
  queue_map(ctx.stream(), formula,
            {loop_over(out, first, others...),
             {out.raw()->data, first.raw()->data, others.raw()->data...},
             first.dtype()});
}

}  // namespace opdock::cuda
