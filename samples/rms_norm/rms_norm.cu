// The GPU's kernels for the ops of rms_norm.cc. Built together, they are one plugin for both
// devices, which also loads where there is no driver. docs/guide/gpu.md has the command.
#include <opdock/cuda.h>

#include <cmath>

namespace {

using opdock::In;
using opdock::Out;
using opdock::cuda::block_stride;
using opdock::cuda::Context;
using opdock::cuda::Grid;
using opdock::cuda::grid_for;
using opdock::cuda::grid_stride;

constexpr unsigned threads = 256;

// Every thread of the block gives a term, and gets the sum.
__device__ double block_sum(double term) {
  __shared__ double warp_sums[threads / 32];
  for (int distance = 16; distance > 0; distance /= 2) term += __shfl_xor_sync(~0U, term, distance);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = term;
  __syncthreads();
  double sum = 0;
  for (const double part : warp_sums) sum += part;
  __syncthreads();
  return sum;
}

template <class T>
__device__ double inverse_rms(const T* row, int64_t width, double epsilon) {
  double sum = 0;
  for (int64_t j = threadIdx.x; j < width; j += threads) sum += double{row[j]} * row[j];
  return 1 / std::sqrt(block_sum(sum) / width + epsilon);
}

template <class T>
__global__ void rms_norm_kernel(const T* x, const T* weight, int64_t rows, int64_t width,
                                double epsilon, T* out) {
  for (const int64_t i : block_stride(rows)) {
    const T* row = x + i * width;
    const double scale = inverse_rms(row, width, epsilon);
    for (int64_t j = threadIdx.x; j < width; j += threads) {
      out[i * width + j] = row[j] * scale * weight[j];
    }
  }
}

// The type of the context makes this a CUDA kernel. It queues its work and returns.
template <class T>
void rms_norm(Context& ctx, In<T> x, In<T> weight, double epsilon, Out<T> out) {
  opdock::require(epsilon >= 0, "epsilon must be at least 0, but it is ", epsilon);
  const int64_t width = x.dim(-1);
  const int64_t rows = x.numel() / width;
  const Grid block_per_row{grid_for(rows, 1).blocks, threads};
  ctx.launch(rms_norm_kernel<T>, block_per_row, x.data(), weight.data(), rows, width, epsilon,
             out.data());
}

template <class T>
__global__ void x_grad_kernel(const T* x, const T* weight, const T* out_grad, int64_t rows,
                              int64_t width, double epsilon, double* scales, T* x_grad) {
  for (const int64_t i : block_stride(rows)) {
    const T* row = x + i * width;
    const T* dy = out_grad + i * width;
    const double scale = inverse_rms(row, width, epsilon);
    if (threadIdx.x == 0) scales[i] = scale;
    double dot = 0;
    for (int64_t j = threadIdx.x; j < width; j += threads)
      dot += double{dy[j]} * weight[j] * row[j];
    const double slope = scale * scale * block_sum(dot) / width;
    for (int64_t j = threadIdx.x; j < width; j += threads) {
      x_grad[i * width + j] = scale * (double{dy[j]} * weight[j] - row[j] * slope);
    }
  }
}

// A thread adds up one column, in order, so the result has the same bits every time.
template <class T>
__global__ void weight_grad_kernel(const T* x, const T* out_grad, const double* scales,
                                   int64_t rows, int64_t width, T* weight_grad) {
  for (const int64_t j : grid_stride(width)) {
    double sum = 0;
    for (int64_t i = 0; i < rows; ++i)
      sum += scales[i] * x[i * width + j] * out_grad[i * width + j];
    weight_grad[j] = sum;
  }
}

template <class T>
void rms_norm_grad(Context& ctx, In<T> x, In<T> weight, In<T> out_grad, double epsilon,
                   Out<T> x_grad, Out<T> weight_grad) {
  const int64_t width = x.dim(-1);
  const int64_t rows = x.numel() / width;
  double* scales = ctx.scratch<double>(rows);
  ctx.launch(x_grad_kernel<T>, {grid_for(rows, 1).blocks, threads}, x.data(), weight.data(),
             out_grad.data(), rows, width, epsilon, scales, x_grad.data());
  ctx.launch(weight_grad_kernel<T>, grid_for(width, 32), x.data(), out_grad.data(), scales, rows,
             width, weight_grad.data());
}

}  // namespace

void add_cuda_kernels(opdock::PluginBuilder& p) {
  p.extend("sample.rms_norm").kernel(rms_norm<float>).kernel(rms_norm<double>);
  p.extend("sample.rms_norm_grad").kernel(rms_norm_grad<float>).kernel(rms_norm_grad<double>);
}
