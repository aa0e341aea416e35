#include "hosts/engines/torch/native/memory.h"

#include <opdock/tensor.h>

#include <algorithm>

namespace opdock::torch {
namespace {

using Strides = std::array<int64_t, OPDOCK_MAX_RANK>;

// As torch.empty makes them, which counts a size of 0 as 1.
void fill_row_major(Span<const int64_t> shape, Strides& strides) {
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
}

// Null if there is no memory for it.
OwnedTensor empty(Span<const int64_t> shape, DType dtype, Device device) {
  Strides strides;
  fill_row_major(shape, strides);
  const bool is_cpu = device.is_cpu();
  TensorObject* tensor = nullptr;
  shim.empty(std::ssize(shape), shape.data(), strides.data(), to_torch_dtype(dtype),
             is_cpu ? shim.cpu : shim.cuda, is_cpu ? -1 : device.index, &tensor);
  return OwnedTensor(tensor);
}

size_t byte_size(const TensorView& tensor) { return tensor.numel() * tensor.dtype().size(); }

OwnedTensor copy_of(const TensorView& tensor, OpdockRuntime* runtime, void* stream) {
  OwnedTensor copy = empty(tensor.shape(), tensor.dtype(), tensor.device());
  if (!copy) {
    fail(ErrorCode::out_of_memory, "out of memory: can't allocate ", byte_size(tensor), " bytes");
  }
  OpdockTensor description{};
  describe(copy.get(), true, description);
  check(opdock_tensor_copy(runtime, &description, tensor.raw(), stream));
  return copy;
}

}  // namespace

void describe(TensorObject* tensor, bool is_written, OpdockTensor& description) {
  if (get(shim.layout, tensor) != shim.strided) {
    fail(ErrorCode::unimplemented, "only a strided tensor can be passed; call its to_dense()");
  }
  description.struct_size = sizeof description;
  const int32_t device = get(shim.device_type, tensor);
  description.device = device == shim.cpu
                           ? Device::cpu()
                           : from_torch_device(device, get(shim.device_index, tensor));
  description.dtype = from_torch_dtype(get(shim.dtype, tensor));
  description.rank = static_cast<int32_t>(get(shim.rank, tensor));
  description.shape = get(shim.sizes, tensor);
  description.strides = get(shim.strides, tensor);
  description.data = get(is_written ? shim.data_to_write : shim.data_to_read, tensor);
  description.flags = is_written ? 0 : OPDOCK_TENSOR_READ_ONLY;
}

Memory::Memory(Device device, std::pmr::memory_resource& arena)
    : allocator_{sizeof allocator_, this,
                 [](void* self, size_t size) { return static_cast<Memory*>(self)->allocate(size); },
                 [](void* self, void* data, size_t /*size*/) {
                   static_cast<Memory*>(self)->release(data);
                 },
                 device},
      blocks_(&arena) {}

void* Memory::allocate(size_t size) {
  try {
    const bool is_as_expected = expected_ != nullptr && expected_->rank <= OPDOCK_MAX_RANK &&
                                byte_size(TensorView(expected_)) == size;
    const auto bytes = static_cast<int64_t>(size);
    OwnedTensor tensor =
        is_as_expected ? empty(TensorView(expected_).shape(), expected_->dtype, allocator_.device)
                       : empty({&bytes, 1}, dtype_of<uint8_t>(), allocator_.device);
    if (!tensor) return nullptr;
    void* data = get(shim.data_to_write, tensor.get());
    blocks_.push_back({data, std::move(tensor), is_as_expected});
    return data;
  } catch (const std::exception&) {
    return nullptr;
  }
}

void Memory::release(void* data) {
  std::swap(*std::ranges::find(blocks_, data, &Block::data), blocks_.back());
  blocks_.pop_back();
}

OwnedTensor Memory::take(const OpdockTensor& output, OpdockRuntime* runtime, void* stream) {
  if (output.kind != OPDOCK_KIND_DENSE) {
    fail(ErrorCode::unimplemented,
         "it is selected rows, but opdock.torch gives only dense tensors");
  }
  const TensorView tensor(&output);
  const auto block = std::ranges::find(blocks_, output.data, &Block::data);
  if (block == blocks_.end() || !block->tensor || !tensor.is_contiguous()) {
    return copy_of(tensor, runtime, stream);
  }
  OwnedTensor storage = std::move(block->tensor);
  if (block->is_as_expected && tensor.dtype() == expected_->dtype &&
      std::ranges::equal(tensor.shape(), TensorView(expected_).shape())) {
    return storage;
  }
  Strides strides;
  fill_row_major(tensor.shape(), strides);
  TensorObject* shaped = nullptr;
  require_ok(shim.reinterpret(storage.get(), 0, to_torch_dtype(tensor.dtype()), output.rank,
                              output.shape, strides.data(), &shaped));
  return OwnedTensor(shaped);
}

}  // namespace opdock::torch
