// What the kernels of steps have in common.
#pragma once

#include <opdock/cuda.h>

#include "common/einsum/contraction.h"
#include "common/strided_loop.h"
#include "cuda/indexing.h"

namespace opdock::cuda {

// A step gets a plain context, but runs while its call's GPU is the current one.
inline cudaStream_t stream_of(const opdock::Context& ctx) {
  return static_cast<cudaStream_t>(ctx.stream());
}

// The bytes of a temporary, which keep what follows it aligned.
inline int64_t room_for(int64_t elements, DType dtype) {
  return divide_up(elements * static_cast<int64_t>(dtype.size()), 256) * 256;
}

// A contraction that only moves elements, as `copy` takes it.
inline StridedLoop<2> copy_loop(const einsum::Contraction& move) {
  StridedLoop<2> loop;
  for (const einsum::Axis& axis : move.axes) loop.add_axis(axis.size, {axis.c, axis.a});
  return loop;
}

}  // namespace opdock::cuda
