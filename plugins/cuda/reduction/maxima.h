// The last step of the gradient of max.
#pragma once

#include <opdock/cuda.h>

#include "common/strided_loop.h"

namespace opdock::cuda {

// Gives each maximum in x its share of the gradient. The loop has the strides of x_grad, x, and
// then three times those of the results: in `out`, in `out_grad`, and in the wide `counts` of
// maxima.
void share_among_maxima(cudaStream_t stream, const StridedLoop<5>& loop, DType dtype, void* x_grad,
                        const void* x, const void* out, const void* out_grad, const void* counts);

}  // namespace opdock::cuda
