// A product in which nothing is summed, such as an outer one.
#pragma once

#include <opdock/cuda.h>

#include "common/strided_loop.h"

namespace opdock::cuda {

// Of real floats. The loop has the strides of c, a and b.
void multiply_elements(cudaStream_t stream, const StridedLoop<3>& loop, DType dtype, void* c,
                       const void* a, const void* b);

}  // namespace opdock::cuda
