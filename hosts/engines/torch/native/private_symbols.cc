#include "hosts/engines/torch/native/private_symbols.h"

#include <memory>

#include "hosts/engines/torch/native/shim.h"

namespace opdock::torch {
namespace {

// Torch's main library depends on c10, so its handle finds those functions too.
template <class Function>
bool find_optional(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(find_function(cpu_library, name));
  return function != nullptr;
}

// In at::Float32Backend, at::Float32Op and at::Float32Precision.
constexpr int cuda_backend = 1;
constexpr int mkldnn_backend = 2;
constexpr int conv_op = 1;
constexpr int matmul_op = 3;
constexpr int tf32_precision = 2;
constexpr int bf16_precision = 3;

// It asks at::globalContext().float32Precision(), and gives 0 if this PyTorch can't tell.
int float32_precision(int backend, int op) {
  static const auto context =
      reinterpret_cast<void* (*)()>(find_function(cpu_library, "_ZN2at13globalContextEv"));
  static const auto precision = reinterpret_cast<int (*)(void*, int, int)>(find_function(
      cpu_library, "_ZNK2at7Context16float32PrecisionENS_14Float32BackendENS_9Float32OpE"));
  return context != nullptr && precision != nullptr ? precision(context(), backend, op) : 0;
}

}  // namespace

std::optional<ThreadState> find_thread_state() {
  ThreadState state{};
  const bool is_complete =
      find_optional(state.is_included,
                    "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE") &&
      find_optional(state.is_excluded,
                    "_ZN3c104impl28tls_is_dispatch_key_excludedENS_11DispatchKeyE") &&
      find_optional(state.set_excluded,
                    "_ZN3c104impl29tls_set_dispatch_key_excludedENS_11DispatchKeyEb") &&
      find_optional(state.has_function_mode, "_ZN2at4impl27torch_function_mode_enabledEv") &&
      find_optional(state.backward_pass, "_ZN5torch8autograd25get_current_graph_task_idEv");
  return is_complete ? std::optional(state) : std::nullopt;
}

bool has_dual_level() {
  static const auto level_at = reinterpret_cast<std::shared_ptr<void> (*)(uint64_t)>(
      find_function(cpu_library, "_ZN5torch8autograd14ForwardADLevel14try_get_by_idxEm"));
  return level_at != nullptr && level_at(0) != nullptr;
}

bool allows_tf32() { return float32_precision(cuda_backend, matmul_op) == tf32_precision; }

bool allows_rounding_on_cpu() {
  const auto rounds = [](int op) {
    const int precision = float32_precision(mkldnn_backend, op);
    return precision == tf32_precision || precision == bf16_precision;
  };
  return rounds(matmul_op) || rounds(conv_op);
}

}  // namespace opdock::torch
