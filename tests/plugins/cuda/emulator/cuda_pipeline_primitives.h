// Stands in for CUDA's asynchronous copies to shared memory. They happen as late as they may.
#pragma once

#include <cstdint>
#include <cstring>
#include <vector>

namespace emulator {

struct Pipeline {
  struct Copy {
    void* to;
    const void* from;
    size_t size;
  };

  std::vector<Copy> copies;
  size_t committed = 0;
};

// By the thread's number in its block.
inline Pipeline pipelines[1024];

}  // namespace emulator

inline void __pipeline_memcpy_async(void* to, const void* from, size_t size) {
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % size != 0) {
    emulator::give_up("an asynchronous copy is not aligned");
  }
  emulator::pipelines[threadIdx.x].copies.push_back({to, from, size});
}

inline void __pipeline_commit() {
  emulator::Pipeline& pipeline = emulator::pipelines[threadIdx.x];
  pipeline.committed = pipeline.copies.size();
}

inline void __pipeline_wait_prior(size_t batches_left) {
  auto& [copies, committed] = emulator::pipelines[threadIdx.x];
  if (batches_left != 0 || committed != copies.size()) {
    emulator::give_up("a thread leaves asynchronous copies in flight");
  }
  for (const auto& [to, from, size] : copies) std::memcpy(to, from, size);
  copies.clear();
  committed = 0;
}
