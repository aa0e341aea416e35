// One GPU's memory, allocated and released in stream order. Neither ever waits for the GPU.
#pragma once

#include <opdock/cuda.h>

#include <mutex>
#include <unordered_map>
#include <vector>

#include "cuda/device/capture.h"

namespace opdock::cuda {

// A pool of our own, so that the default one stays as the host program has set it. The GPU must be
// the current one in all of these.
class MemoryPool {
 public:
  explicit MemoryPool(int index);
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;

  void* allocate(size_t size, cudaStream_t stream);
  void release(void* memory, cudaStream_t stream);
  // Gives all unused memory back to the driver. The GPU must be idle.
  void trim();

 private:
  struct Postponed {
    void* memory;
    cudaStream_t stream;
  };

  void release_postponed(cudaStream_t stream);

  cudaMemPool_t pool_ = nullptr;
  std::mutex mutex_;
  // A graph can release only what it has allocated. Anything else that goes during a capture waits
  // until its stream is next used outside one.
  std::unordered_map<void*, CaptureId> captured_;
  std::vector<Postponed> postponed_;
};

}  // namespace opdock::cuda
