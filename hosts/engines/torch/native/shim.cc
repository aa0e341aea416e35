#include "hosts/engines/torch/native/shim.h"

#include <dlfcn.h>
#include <opdock/error.h>

#include <algorithm>

namespace opdock::torch {
namespace {

int32_t find_constant(const std::string& name) {
  int32_t (*constant)() = nullptr;
  find(constant, ("aoti_torch_" + name).c_str());
  return constant();
}

void find_tensor_functions(Shim& found) {
  find(found.is_defined, "aoti_torch_is_defined");
  find(found.layout, "aoti_torch_get_layout");
  find(found.dtype, "aoti_torch_get_dtype");
  find(found.device_type, "aoti_torch_get_device_type");
  find(found.device_index, "aoti_torch_get_device_index");
  find(found.rank, "aoti_torch_get_dim");
  find(found.sizes, "aoti_torch_get_sizes");
  find(found.strides, "aoti_torch_get_strides");
  find(found.data_to_read, "torch_get_const_data_ptr");
  find(found.data_to_write, "torch_get_mutable_data_ptr");
  find(found.undefined, "aoti_torch_new_uninitialized_tensor");
  find(found.empty, "aoti_torch_empty_strided");
  find(found.reinterpret, "aoti_torch__alloc_from_pool");
  find(found.new_handle, "aoti_torch_new_tensor_handle");
  find(found.clone, "aoti_torch_clone");
  find(found.assign, "aoti_torch_assign_tensors");
  find(found.delete_tensor, "aoti_torch_delete_tensor_object");
}

void find_stack_functions(Shim& found) {
  find(found.new_list, "torch_new_list_reserve_size");
  find(found.list_size, "torch_list_size");
  find(found.list_item, "torch_list_get_item");
  find(found.set_list_item, "torch_list_set_item");
  find(found.list_append, "torch_list_push_back");
  find(found.delete_list, "torch_delete_list");
  find(found.new_string, "torch_new_string_handle");
  find(found.string_size, "torch_string_length");
  find(found.string_data, "torch_string_c_str");
  find(found.delete_string, "torch_delete_string");
  // Until torch has a function for it, its own headers use `delete`.
  found.delete_word = [](Word* word) -> Status {
    delete word;
    return 0;
  };
  if (void* function = find_function(cpu_library, "torch_delete_stable_ivalue")) {
    found.delete_word = reinterpret_cast<decltype(found.delete_word)>(function);
  }
}

void find_constants(Shim& found) {
  found.cpu = find_constant("device_type_cpu");
  found.cuda = find_constant("device_type_cuda");
  found.strided = find_constant("layout_strided");
  // The commonest first.
  constexpr std::array<std::pair<uint8_t, uint8_t>, 15> dtypes{{{OPDOCK_TYPE_FLOAT, 32},
                                                                {OPDOCK_TYPE_BFLOAT, 16},
                                                                {OPDOCK_TYPE_FLOAT, 16},
                                                                {OPDOCK_TYPE_FLOAT, 64},
                                                                {OPDOCK_TYPE_INT, 64},
                                                                {OPDOCK_TYPE_UINT, 8},
                                                                {OPDOCK_TYPE_BOOL, 8},
                                                                {OPDOCK_TYPE_INT, 32},
                                                                {OPDOCK_TYPE_INT, 16},
                                                                {OPDOCK_TYPE_INT, 8},
                                                                {OPDOCK_TYPE_UINT, 16},
                                                                {OPDOCK_TYPE_UINT, 32},
                                                                {OPDOCK_TYPE_UINT, 64},
                                                                {OPDOCK_TYPE_COMPLEX, 64},
                                                                {OPDOCK_TYPE_COMPLEX, 128}}};
  std::ranges::transform(dtypes, found.dtypes.begin(), [](std::pair<uint8_t, uint8_t> entry) {
    const DType dtype(OpdockDType{entry.first, entry.second, 1});
    return std::pair(dtype, find_constant(text("dtype_", dtype)));
  });
}

}  // namespace

void* find_function(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* function = dlsym(handle, name);
  dlclose(handle);
  return function;
}

void find_shim() {
  if (shim.add_kernel != nullptr) return;
  if (void* handle = dlopen(cpu_library, RTLD_LAZY | RTLD_NOLOAD)) {
    dlclose(handle);
  } else {
    fail(ErrorCode::not_found, "the process has not loaded PyTorch's ", cpu_library);
  }
  Shim found{};
  find(found.add_kernel, "torch_library_impl");
  find(found.open_library, "aoti_torch_library_init_impl");
  find(found.open_fragment, "aoti_torch_library_init_fragment");
  find(found.define, "aoti_torch_library_def");
  find(found.call, "torch_call_dispatcher");
  find(found.warn, "aoti_torch_warn");
  find(found.check, "aoti_torch_check");
  find(found.is_grad_enabled, "aoti_torch_grad_mode_is_enabled");
  find(found.thread_count, "torch_get_num_threads");
  find(found.parallel_for, "torch_parallel_for");
  find(found.current_device, "aoti_torch_get_current_device_index");
  found.cuda_stream = reinterpret_cast<decltype(found.cuda_stream)>(
      find_function("libtorch_cuda.so", "aoti_torch_get_current_cuda_stream"));
  find_tensor_functions(found);
  find_stack_functions(found);
  find_constants(found);
  shim = found;
}

void fail_in_torch() { fail(ErrorCode::failed, "PyTorch has refused a call of its C interface"); }

void define_op(const char* name_space, const std::string& schema) {
  LibraryObject* library = nullptr;
  require_ok(shim.open_fragment(name_space, "opdock", 0, &library));
  require(shim.define(library, schema.c_str()) == 0, "PyTorch refuses the schema ", schema);
}

void add_kernel(const char* name_space, const char* name, Kernel kernel) {
  LibraryObject* library = nullptr;
  require_ok(shim.open_library(name_space, "CompositeExplicitAutograd", "opdock", 0, &library));
  require_ok(shim.add_kernel(library, name, kernel, shim_version));
}

DType from_torch_dtype(int32_t dtype) {
  for (const auto& [ours, theirs] : shim.dtypes) {
    if (theirs == dtype) return ours;
  }
  fail(ErrorCode::unimplemented, "opdock has no such dtype; it has bool, the integers of 8 to 64 ",
       "bits, float16, bfloat16, float32, float64, complex64 and complex128");
}

int32_t to_torch_dtype(DType dtype) {
  for (const auto& [ours, theirs] : shim.dtypes) {
    if (ours == dtype) return theirs;
  }
  fail(ErrorCode::unimplemented, "PyTorch has no dtype ", dtype);
}

Device from_torch_device(int32_t type, int32_t index) {
  if (type == shim.cpu) return Device::cpu();
  if (type == shim.cuda && shim.cuda_stream != nullptr) {
    if (index < 0) require_ok(shim.current_device(&index));
    return Device(OPDOCK_DEVICE_CUDA, index);
  }
  fail(ErrorCode::unimplemented, "opdock.torch serves the CPU, and CUDA if PyTorch is built for ",
       "it, but no other device");
}

}  // namespace opdock::torch
