// PyTorch's stable C interface as of 2.10, found in the libraries that the process has loaded.
#pragma once

#include <opdock/dtype.h>
#include <opdock/tensor_view.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>

namespace opdock::torch {

struct TensorObject;
struct ListObject;
struct StringObject;
struct LibraryObject;

// One value on a kernel's stack: a number, a pointer that the receiver owns, or for an optional
// value null or a pointer to another Word.
using Word = uint64_t;
using Kernel = void (*)(Word* stack, uint64_t arg_count, uint64_t result_count);
using Status = int32_t;  // 0 for success

// Later versions of torch lay out a kernel's stack as this one, 2.10, does.
inline constexpr uint64_t shim_version = uint64_t{2} << 56 | uint64_t{10} << 48;

struct Shim {
  Status (*open_library)(const char* name_space, const char* key, const char* file, uint32_t line,
                         LibraryObject** library);
  Status (*open_fragment)(const char* name_space, const char* file, uint32_t line,
                          LibraryObject** library);
  Status (*define)(LibraryObject* library, const char* schema);
  // Consumes the arguments on `stack`, and leaves the results there.
  Status (*call)(const char* name, const char* overload, Word* stack, uint64_t version);
  Status (*add_kernel)(LibraryObject* library, const char* name, Kernel kernel, uint64_t version);
  // Throws torch's own exception unless `condition` holds.
  void (*check)(bool condition, const char* function, const char* file, uint32_t line,
                const char* message);
  void (*warn)(const char* function, const char* file, uint32_t line, const char* message);
  bool (*is_grad_enabled)();

  Status (*is_defined)(TensorObject* tensor, bool* result);
  Status (*layout)(TensorObject* tensor, int32_t* result);
  Status (*dtype)(TensorObject* tensor, int32_t* result);
  Status (*device_type)(TensorObject* tensor, int32_t* result);
  Status (*device_index)(TensorObject* tensor, int32_t* result);
  Status (*rank)(TensorObject* tensor, int64_t* result);
  Status (*sizes)(TensorObject* tensor, const int64_t** result);
  Status (*strides)(TensorObject* tensor, const int64_t** result);
  Status (*data_to_read)(TensorObject* tensor, void** result);
  Status (*data_to_write)(TensorObject* tensor, void** result);
  Status (*undefined)(TensorObject** result);
  Status (*empty)(int64_t rank, const int64_t* sizes, const int64_t* strides, int32_t dtype,
                  int32_t device_type, int32_t device_index, TensorObject** result);
  // Another tensor on the same storage, which autograd does not take for a view.
  Status (*reinterpret)(TensorObject* tensor, int64_t byte_offset, int32_t dtype, int64_t rank,
                        const int64_t* sizes, const int64_t* strides, TensorObject** result);
  Status (*new_handle)(TensorObject* tensor, TensorObject** result);  // to the same tensor
  Status (*clone)(TensorObject* tensor, TensorObject** result);
  Status (*assign)(const void* from, void* to);  // each is the address of an at::Tensor
  Status (*delete_tensor)(TensorObject* tensor);

  Status (*new_list)(size_t capacity, ListObject** result);
  Status (*list_size)(ListObject* list, size_t* result);
  Status (*list_item)(ListObject* list, size_t index, Word* result);
  Status (*set_list_item)(ListObject* list, size_t index, Word item);
  Status (*list_append)(ListObject* list, Word item);
  Status (*delete_list)(ListObject* list);
  Status (*new_string)(const char* data, size_t size, StringObject** result);
  Status (*string_size)(StringObject* string, size_t* result);
  Status (*string_data)(StringObject* string, const char** result);
  Status (*delete_string)(StringObject* string);
  Status (*delete_word)(Word* word);

  Status (*thread_count)(uint32_t* result);
  Status (*parallel_for)(int64_t begin, int64_t end, int64_t grain,
                         void (*body)(int64_t begin, int64_t end, void* user), void* user);
  Status (*cuda_stream)(int32_t device_index, void** result);  // null in a build without CUDA
  Status (*current_device)(int32_t* result);

  int32_t cpu;
  int32_t cuda;
  int32_t strided;
  std::array<std::pair<DType, int32_t>, 15> dtypes;
};

// Filled once, by find_shim().
inline constinit Shim shim{};

// Fails if torch has not been loaded, or is too old.
void find_shim();

// Python loads torch with RTLD_LOCAL, so its functions are found only through its own handle.
inline constexpr const char* cpu_library = "libtorch_cpu.so";

// A function of a library that is loaded already, or null.
void* find_function(const char* library, const char* name);

template <class Function>
void find(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(find_function(cpu_library, name));
  if (function == nullptr) {
    fail(ErrorCode::unimplemented, "opdock needs PyTorch 2.10 or later, but this one's ",
         cpu_library, " lacks ", name);
  }
}

// Torch logs the cause of a failure, and does not pass it on.
[[noreturn]] void fail_in_torch();

inline void require_ok(Status status) {
  if (status != 0) fail_in_torch();
}

// What a function of the shim writes through its last argument.
template <class Result, class Object>
Result get(Status (*function)(Object*, Result*), Object* object) {
  Result result{};
  require_ok(function(object, &result));
  return result;
}

struct DeleteTensor {
  void operator()(TensorObject* tensor) const { shim.delete_tensor(tensor); }
};
using OwnedTensor = std::unique_ptr<TensorObject, DeleteTensor>;

// Of the ops that opdock defines for its own use.
inline constexpr const char* private_namespace = "opdock_private";
// An op whose presence shows that Python's opdock.torch serves this process.
inline constexpr const char* python_marker = "opdock_private::python";

// Neither can be undone.
void define_op(const char* name_space, const std::string& schema);
void add_kernel(const char* name_space, const char* name, Kernel kernel);

DType from_torch_dtype(int32_t dtype);
int32_t to_torch_dtype(DType dtype);
Device from_torch_device(int32_t type, int32_t index);

}  // namespace opdock::torch
