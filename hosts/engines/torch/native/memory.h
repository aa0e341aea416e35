// Tensors of torch's as opdock's, and torch's allocator as the source of a call's outputs.
#pragma once

#include <opdock/c_api.h>

#include <memory_resource>
#include <vector>

#include "hosts/engines/torch/native/shim.h"

namespace opdock::torch {

// `description` lasts as long as `tensor` is unchanged.
void describe(TensorObject* tensor, bool is_written, OpdockTensor& description);

// Lends torch's allocator to one call. Each block is a tensor of bytes, so an output's memory
// becomes the storage of the tensor that torch gets.
class Memory {
 public:
  Memory(Device device, std::pmr::memory_resource& arena);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  const OpdockAllocator* allocator() const { return &allocator_; }

  // Most ops return a tensor with the shape and dtype of their first input. A block of that many
  // bytes is allocated in that shape, so that take() need not make a second tensor over it.
  void expect(const OpdockTensor& input) { expected_ = &input; }

  // An output of the call as torch's. One that lies in an input, or on another device, is copied.
  OwnedTensor take(const OpdockTensor& output, OpdockRuntime* runtime, void* stream);

 private:
  struct Block {
    void* data;
    OwnedTensor tensor;  // null once it is taken
    bool is_as_expected;
  };

  void* allocate(size_t size);
  void release(void* data);

  OpdockAllocator allocator_;
  std::pmr::vector<Block> blocks_;
  const OpdockTensor* expected_ = nullptr;
};

}  // namespace opdock::torch
