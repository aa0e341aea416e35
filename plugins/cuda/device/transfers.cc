#include "cuda/device/transfers.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "cuda/copy.h"
#include "cuda/device/capture.h"
#include "cuda/device/event.h"

namespace opdock::cuda {
namespace {

constexpr size_t piece_size = size_t{2} << 20;

class PinnedBuffer {
 public:
  PinnedBuffer() {
    check(cudaHostAlloc(&data_, piece_size, cudaHostAllocDefault), "pinning memory");
  }
  ~PinnedBuffer() { cudaFreeHost(data_); }
  PinnedBuffer(const PinnedBuffer&) = delete;
  PinnedBuffer& operator=(const PinnedBuffer&) = delete;

  // Once the GPU is done with it.
  void* data() const {
    last_use_.wait();
    return data_;
  }
  void mark_use(cudaStream_t stream) { last_use_.record(stream); }

 private:
  Event last_use_;
  void* data_ = nullptr;
};

bool is_pinned(const void* memory) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, memory), "asking whether memory is pinned");
  return attributes.type == cudaMemoryTypeHost;
}

void queue_copy(void* to, const void* from, size_t size, cudaStream_t stream) {
  check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream), "copying to or from the GPU");
}

void copy_and_wait(void* to, const void* from, size_t size, cudaStream_t stream) {
  queue_copy(to, from, size, stream);
  check(cudaStreamSynchronize(stream), "waiting for the GPU");
}

// A graph would use the CPU's memory long after its owner has let go of it.
void refuse_capture(cudaStream_t stream, size_t size, const char* direction) {
  require(capture_of(stream) == no_capture, "a CUDA graph can't capture a copy of ", size,
          " bytes ", direction, " the CPU; keep the tensors on the GPU");
}

}  // namespace

struct Transfers::Buffers {
  std::array<PinnedBuffer, 4> ring;
  size_t used = 0;

  PinnedBuffer& next() { return ring[used++ % ring.size()]; }
};

Transfers::Transfers() = default;
Transfers::~Transfers() = default;

void Transfers::upload(void* to, const void* from, size_t size, cudaStream_t stream) {
  if (size <= largest_written_size) return write_bytes(stream, to, from, size);
  refuse_capture(stream, size, "from");
  if (is_pinned(from)) return copy_and_wait(to, from, size, stream);

  std::unique_ptr<Buffers> buffers = borrow();
  for (size_t done = 0; done < size; done += piece_size) {
    const size_t length = std::min(piece_size, size - done);
    PinnedBuffer& buffer = buffers->next();
    void* piece = std::memcpy(buffer.data(), static_cast<const char*>(from) + done, length);
    queue_copy(static_cast<char*>(to) + done, piece, length, stream);
    buffer.mark_use(stream);
  }
  give_back(std::move(buffers));
}

void Transfers::download(void* to, const void* from, size_t size, cudaStream_t stream) {
  refuse_capture(stream, size, "to");
  if (is_pinned(to)) return copy_and_wait(to, from, size, stream);

  std::unique_ptr<Buffers> buffers = borrow();
  const auto fetch = [&](size_t offset) {
    PinnedBuffer& buffer = buffers->next();
    queue_copy(buffer.data(), static_cast<const char*>(from) + offset,
               std::min(piece_size, size - offset), stream);
    buffer.mark_use(stream);
    return &buffer;
  };
  const PinnedBuffer* coming = fetch(0);
  for (size_t done = 0; done < size; done += piece_size) {
    const PinnedBuffer* current = coming;
    if (done + piece_size < size) coming = fetch(done + piece_size);
    std::memcpy(static_cast<char*>(to) + done, current->data(), std::min(piece_size, size - done));
  }
  give_back(std::move(buffers));
}

void Transfers::trim() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
}

std::unique_ptr<Transfers::Buffers> Transfers::borrow() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<Buffers>();
  std::unique_ptr<Buffers> buffers = std::move(idle_.back());
  idle_.pop_back();
  return buffers;
}

void Transfers::give_back(std::unique_ptr<Buffers> buffers) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(buffers));
}

}  // namespace opdock::cuda
