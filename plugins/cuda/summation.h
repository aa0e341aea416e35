// The gradient of whatever repeats its input.
#pragma once

#include <opdock/cuda.h>

#include "common/strided_loop.h"

namespace opdock::cuda {

// Whether several positions share an element of the loop's first tensor.
bool has_sums(const StridedLoop<2>& loop);

// Copies, and adds up along the axes on which `to` has a stride of zero. The loop must have
// positions, and has the strides of `to`, then those of `from`.
void sum_into(const Context& ctx, const StridedLoop<2>& loop, DType dtype, void* to,
              const void* from);

}  // namespace opdock::cuda
