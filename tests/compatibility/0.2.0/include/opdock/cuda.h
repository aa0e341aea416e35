// For kernels that run on NVIDIA GPUs. It needs the CUDA runtime, 12.5 or later: link that
// statically, as nvcc does by default, and the plugin loads where there is no driver too.
//
//   __global__ void negate_kernel(const float* x, float* out, int64_t count) {
//     for (const int64_t i : opdock::cuda::grid_stride(count)) out[i] = -x[i];
//   }
//
//   void negate(opdock::cuda::Context& ctx, opdock::In<float> x, opdock::Out<float> out) {
//     const int64_t count = x.numel();
//     ctx.launch(negate_kernel, opdock::cuda::grid_for(count), x.data(), out.data(), count);
//   }
#pragma once

#include <cuda_runtime.h>
#include <opdock/ext/precision.h>
#include <opdock/plugin.h>

#include <new>
#include <utility>

// Whether this file can hold __global__ functions.
#ifdef __CUDACC__
#define OPDOCK_CUDA_COMPILER
#endif

namespace opdock::cuda {

// Throws unless `status` is success: check(cudaMemsetAsync(...), "clearing the sums").
inline void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  // The runtime would otherwise report it again to whoever asks next.
  static_cast<void>(cudaGetLastError());
  fail(status == cudaErrorMemoryAllocation ? ErrorCode::out_of_memory : ErrorCode::failed, doing,
       ": ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ')');
}

// Makes a GPU the thread's current one, and leaves the thread as it found it.
class DeviceGuard {
 public:
  explicit DeviceGuard(int index) : DeviceGuard(index, std::nothrow) { require_success(); }

  // For destructors, and others that can't throw.
  DeviceGuard(int index, std::nothrow_t /*tag*/) noexcept : status_(driver().status) {
    if (status_ != cudaSuccess) return;
    int current = -1;
    const bool has_context = driver().get_context(&previous_) == 0 && previous_ != nullptr;
    if (has_context && cudaGetDevice(&current) == cudaSuccess && current == index) return;
    status_ = cudaSetDevice(index);
    has_switched_ = status_ == cudaSuccess;
  }

  // Going back with cudaSetDevice would start up GPU 0 for a thread that has never used it.
  ~DeviceGuard() {
    if (has_switched_) driver().set_context(previous_);
  }

  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

  bool has_succeeded() const { return status_ == cudaSuccess; }
  void require_success() const { check(status_, "selecting the GPU"); }

 private:
  // Two functions of the driver, found through the runtime so that nothing links to the driver.
  struct Driver {
    int (*get_context)(void** context) = nullptr;
    int (*set_context)(void* context) = nullptr;
    cudaError_t status = find("cuCtxGetCurrent", get_context);

    Driver() {
      if (status == cudaSuccess) status = find("cuCtxSetCurrent", set_context);
    }

    template <class Function>
    static cudaError_t find(const char* name, Function*& function) {
      void* address = nullptr;
      const cudaError_t status =
          cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr);
      function = reinterpret_cast<Function*>(address);
      return status == cudaSuccess && address == nullptr ? cudaErrorSymbolNotFound : status;
    }
  };

  static const Driver& driver() {
    static const Driver found;
    return found;
  }

  cudaError_t status_;
  void* previous_ = nullptr;
  bool has_switched_ = false;
};

// The shape of a launch.
struct Grid {
  dim3 blocks;
  dim3 threads;             // in each block
  size_t shared_bytes = 0;  // of dynamic shared memory
};

// A thread for each of `count` items, as far as a grid goes. grid_stride covers the rest.
inline Grid grid_for(int64_t count, unsigned threads = 256) {
  const int64_t blocks = count <= 0 ? 0 : (count - 1) / threads + 1;
  return {static_cast<unsigned>(blocks < INT32_MAX ? blocks : INT32_MAX), threads};
}

#ifdef __CUDACC__
// Queues a __global__ function, and throws if that fails. An empty grid is fine.
template <class... Params, class... Args>
void launch(cudaStream_t stream, void (*kernel)(Params...), const Grid& grid, Args&&... args) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = grid.blocks;
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, std::forward<Args>(args)...), "launching a kernel");
}
#endif

// A CUDA kernel's first parameter. The call's GPU is the current one until the kernel returns. A
// kernel queues its work on stream() and does not wait for it; scratch memory lasts until that work
// is done.
class Context : public DeviceContext<OPDOCK_DEVICE_CUDA> {
 public:
  explicit Context(OpdockContext* raw)
      : DeviceContext(raw), guard_(raw->device.index, std::nothrow) {}

  cudaStream_t stream() const {
    guard_.require_success();
    return static_cast<cudaStream_t>(DeviceContext::stream());
  }

  // A fact about the GPU: attribute(cudaDevAttrMultiProcessorCount).
  int attribute(cudaDeviceAttr which) const {
    int value = 0;
    cuda::check(cudaDeviceGetAttribute(&value, which, device().index), "asking about the GPU");
    return value;
  }

  // Whether the caller lets matrix products round float32 operands to TF32.
  bool allows_tf32() const {
    const auto* const precision = static_cast<const OpdockPrecisionExtension*>(
        raw()->host->find_extension(OPDOCK_EXTENSION_PRECISION));
    return precision != nullptr && precision->allows_tf32(raw()) != 0;
  }

#ifdef __CUDACC__
  // Queues a __global__ function on stream(), and throws if that fails.
  template <class... Params, class... Args>
  void launch(void (*kernel)(Params...), const Grid& grid, Args&&... args) const {
    cuda::launch(stream(), kernel, grid, std::forward<Args>(args)...);
  }
#endif

 private:
  DeviceGuard guard_;
};

// The numbers first, first + step, ... that are less than `limit`, for a range-based for.
class Steps {
 public:
  OPDOCK_HOST_DEVICE Steps(int64_t first, int64_t step, int64_t limit)
      : at_(first), step_(step), limit_(limit) {}

  OPDOCK_HOST_DEVICE Steps begin() const { return *this; }
  OPDOCK_HOST_DEVICE int64_t end() const { return limit_; }
  OPDOCK_HOST_DEVICE int64_t operator*() const { return at_; }
  OPDOCK_HOST_DEVICE void operator++() { at_ += step_; }
  OPDOCK_HOST_DEVICE bool operator!=(int64_t limit) const { return at_ < limit; }

 private:
  int64_t at_;
  int64_t step_;
  int64_t limit_;
};

#ifdef __CUDACC__
// In device code: this thread's share of [0, count), in a grid of any size along x.
__device__ inline Steps grid_stride(int64_t count) {
  return {int64_t{blockIdx.x} * blockDim.x + threadIdx.x, int64_t{gridDim.x} * blockDim.x, count};
}

// In device code: this block's share of [0, count), for kernels that give each row or tile to a
// block.
__device__ inline Steps block_stride(int64_t count) { return {blockIdx.x, gridDim.x, count}; }
#endif

}  // namespace opdock::cuda
