// Copies between any two layouts: a transposition, a slice, a broadcast.
#pragma once

#include <opdock/context.h>

#include "common/strided_loop.h"
#include "cpu/simd/sink.h"

namespace opdock::cpu {

// For each position of `loop`, whose axes may come in any order, to[offset 0] = from[offset 1].
// No two positions may share an element of `to`. It may be called from the body of a parallel_for.
void copy_strided(const Context& ctx, const StridedLoop<2>& loop, Sink<float> to,
                  const float* from);

}  // namespace opdock::cpu
