// Copies within the current GPU's memory, queued on a stream. Strides count elements.
#pragma once

#include <opdock/cuda.h>

#include "common/strided_loop.h"

namespace opdock::cuda {

// The loop has the strides of `to`, then those of `from`. The two don't overlap.
void copy(cudaStream_t stream, const StridedLoop<2>& loop, DType dtype, void* to, const void* from);

// Between tensors of one shape, with any strides and dtypes. It converts as opdock::convert does.
void copy(cudaStream_t stream, const TensorView& to, const TensorView& from);

// Sets `count` consecutive elements to the one at `element`, which is in the CPU's memory.
void fill(cudaStream_t stream, int64_t count, DType dtype, void* to, const void* element);

// The most that write_bytes carries in one launch.
constexpr size_t largest_written_size = 2048;

// Copies from the CPU's memory by way of a kernel's parameters. So it never waits, `from` may go
// when it returns, and a graph that captures it keeps the bytes.
void write_bytes(cudaStream_t stream, void* to, const void* from, size_t size);

}  // namespace opdock::cuda
