// Combines what the lanes of a team have found.
#pragma once

#include <cub/warp/warp_reduce.cuh>

#include "cuda/reduction/packs.cuh"
#include "cuda/reduction/teams.h"

namespace opdock::cuda {

// Every thread of the block must make these calls, even one with no job. Every
// lane gets the result, and the order of combining is the same in every run.

// Over each `size` consecutive threads of a warp.
template <class Combine, class T>
__device__ T fold_in_warp(T value, int size) {
  using Reduce = cub::WarpReduce<T>;
  __shared__ typename Reduce::TempStorage storage[most_lanes / warp_size];
  const int place = threadIdx.x % warp_size;
  const int head = place & ~(size - 1);
  value =
      Reduce(storage[threadIdx.x / warp_size]).HeadSegmentedReduce(value, place == head, Combine());
  return cub::ShuffleIndex<warp_size>(value, head, ~0U);
}

template <class Combine, class T>
__device__ T fold_adjacent_lanes(T value, const Teams& teams) {
  if (teams.lanes() == 1) return value;
  value = fold_in_warp<Combine>(value, teams.lanes() < warp_size ? teams.lanes() : warp_size);
  const int warps = teams.lanes() / warp_size;
  if (warps <= 1) return value;

  __shared__ T of_warps[most_lanes / warp_size];
  const int warp = threadIdx.x / warp_size;
  if (threadIdx.x % warp_size == 0) of_warps[warp] = value;
  __syncthreads();
  value = of_warps[(warp & ~(warps - 1)) + (threadIdx.x & (warps - 1))];
  __syncthreads();
  return fold_in_warp<Combine>(value, warps);
}

template <class Combine, class T>
__device__ T fold_interleaved_lanes(T value, const Teams& teams) {
  if (teams.lanes() == 1) return value;
  __shared__ T values[usual_threads];
  const int thread = threadIdx.x;
  values[thread] = value;
  __syncthreads();
  for (int half = teams.threads() / 2; half >= teams.in_block(); half /= 2) {
    if (thread < half) values[thread] = Combine()(values[thread], values[thread + half]);
    __syncthreads();
  }
  value = values[thread & (teams.in_block() - 1)];
  __syncthreads();
  return value;
}

}  // namespace opdock::cuda
