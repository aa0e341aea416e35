// Sums and maxima over any axes of a tensor with any strides.
#pragma once

#include <opdock/context.h>

#include "common/strided_loop.h"
#include "cpu/operand.h"

namespace opdock::cpu {

enum class Reducer { sum, max };

// Sets out[offset 0] to the reduction of x[offset 1] over the axes of `loop` on which `out` has a
// stride of zero. The axes may come in any order, and the loop must have a position. The result
// does not depend on the number of threads. It takes scratch memory, so it is for the kernel's own
// thread.
void reduce(const Context& ctx, Reducer reducer, const StridedLoop<2>& loop, float* out,
            const float* x);

// The same for a float32 tensor, which may be empty: a sum is then 0, and a maximum -infinity.
void reduce(const Context& ctx, Reducer reducer, const Spread<float>& out, const TensorView& x);

}  // namespace opdock::cpu
