// Blocks of bytes between the CPU's memory and one GPU's.
#pragma once

#include <opdock/cuda.h>

#include <memory>
#include <mutex>
#include <vector>

namespace opdock::cuda {

// A GPU reaches only pinned memory, so other memory goes in pieces through pinned buffers: the CPU
// copies one piece while another crosses the bus. The GPU must be the current one.
class Transfers {
 public:
  Transfers();
  ~Transfers();

  // Both are done with the CPU's memory when they return. An upload may still be under way.
  void upload(void* to, const void* from, size_t size, cudaStream_t stream);
  void download(void* to, const void* from, size_t size, cudaStream_t stream);
  // Frees the buffers that no transfer is using. The GPU must be idle.
  void trim();

 private:
  struct Buffers;

  // Each thread that transfers has its own, so that none waits for another's stream.
  std::unique_ptr<Buffers> borrow();
  void give_back(std::unique_ptr<Buffers> buffers);

  std::mutex mutex_;
  std::vector<std::unique_ptr<Buffers>> idle_;
};

}  // namespace opdock::cuda
