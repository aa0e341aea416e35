// Runs a kernel's threads on the CPU, as fibers, one block after another.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstdint>
#include <functional>

// NOLINTBEGIN(readability-identifier-naming)
inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;
constexpr int warpSize = 32;
// NOLINTEND(readability-identifier-naming)

namespace emulator {

// A thread runs until it waits, and a warp until the whole block must wait, so a barrier that is
// missing changes the result. Every other block runs its threads backwards.
void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& kernel);

// These are for the thread that is running.

int lane();
void wait_for_block();
// Waits for the lanes in `mask`, and returns what each gave. The other lanes give all ones.
const std::array<uint64_t, warpSize>& exchange(unsigned mask, uint64_t value);

}  // namespace emulator
