// The cuda plugin defines no op. It adds the device, and kernels for the standard ops.
#include <opdock/plugin.h>

#include "cuda/device/device.h"
#include "cuda/kernels.h"

OPDOCK_PLUGIN(cuda, "0.1.0", p) {
  using namespace opdock::cuda;
  add_cuda_device(p);
  add_activation_kernels(p);
  add_arithmetic_kernels(p);
  add_move_kernels(p);
  add_sgd_kernels(p);
}
