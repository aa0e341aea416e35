// The functions of PyTorch's C++ that the adapter calls beside the stable interface. PyTorch does
// not promise to keep them. Each is found by its mangled name, which also fixes its parameters.
#pragma once

#include <cstdint>
#include <optional>

namespace opdock::torch {

using DispatchKey = uint16_t;

// The calling thread's state in the dispatcher and in autograd.
struct ThreadState {
  bool (*is_included)(DispatchKey key);
  bool (*is_excluded)(DispatchKey key);
  void (*set_excluded)(DispatchKey key, bool is_excluded);
  bool (*has_function_mode)();
  int (*backward_pass)();  // -1 if there is none
};

// None if this PyTorch lacks any of the functions.
std::optional<ThreadState> find_thread_state();

// Whether forward-mode autograd is in use, on any thread. False if this PyTorch can't tell.
bool has_dual_level();

// Whether torch's own float32 matrix products on a GPU use TF32. False if this PyTorch can't tell,
// so that products keep their full precision.
bool allows_tf32();
// Whether torch's own float32 products or convolutions on the CPU may round their operands.
bool allows_rounding_on_cpu();

}  // namespace opdock::torch
