#include "cuda/device/memory_pool.h"

#include <cstdint>

namespace opdock::cuda {

MemoryPool::MemoryPool(int index) {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "asking for the size of the GPU's memory");
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = index;
  check(cudaMemPoolCreate(&pool_, &properties), "making a memory pool");
  // What is unused beyond this goes back to the driver, and so to other libraries, whenever anybody
  // waits for the GPU.
  uint64_t kept = total / 4;
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept),
        "setting up the memory pool");
}

void* MemoryPool::allocate(size_t size, cudaStream_t stream) {
  const CaptureId capture = capture_of(stream);
  require(capture != blocked_by_capture,
          "the default stream can't be used while a blocking stream is being captured");
  const std::scoped_lock lock(mutex_);
  if (capture == no_capture) release_postponed(stream);
  void* memory = nullptr;
  const cudaError_t status = cudaMallocFromPoolAsync(&memory, size, pool_, stream);
  if (status != cudaSuccess) check(status, text("allocating ", size, " bytes on the GPU").c_str());
  if (capture != no_capture) captured_[memory] = capture;
  return memory;
}

void MemoryPool::release(void* memory, cudaStream_t stream) {
  const CaptureId capture = capture_of(stream);
  const std::scoped_lock lock(mutex_);
  const auto origin = captured_.extract(memory);
  if (capture != no_capture && (origin.empty() || origin.mapped() != capture)) {
    postponed_.push_back({memory, stream});
  } else {
    check(cudaFreeAsync(memory, stream), "releasing memory");
  }
}

void MemoryPool::release_postponed(cudaStream_t stream) {
  std::erase_if(postponed_, [&](const Postponed& block) {
    // It fails only for a graph's memory, where the graph has never run.
    if (block.stream == stream && cudaFreeAsync(block.memory, stream) != cudaSuccess) {
      static_cast<void>(cudaGetLastError());
    }
    return block.stream == stream;
  });
}

void MemoryPool::trim() { check(cudaMemPoolTrimTo(pool_, 0), "trimming the memory pool"); }

}  // namespace opdock::cuda
