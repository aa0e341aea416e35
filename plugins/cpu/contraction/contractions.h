#pragma once

#include <opdock/plugin.h>

namespace opdock::cpu {

// Adds the tuned kernels of einsum, matmul, fused_linear and their gradients.
void register_contractions(PluginBuilder& plugin);

}  // namespace opdock::cpu
