// The families of kernels.
#pragma once

#include <opdock/plugin.h>

namespace opdock::cuda {

// For a kernel that takes only these of its op's arguments. It must take every attribute that has
// a default, needed or not, or it serves only the calls that leave that alone.
inline KernelOptions taking(const char* args) { return KernelOptions().args(args); }

void add_activation_kernels(PluginBuilder& plugin);
void add_arithmetic_kernels(PluginBuilder& plugin);
void add_contraction_kernels(PluginBuilder& plugin);
void add_embedding_kernels(PluginBuilder& plugin);
void add_layer_norm_kernels(PluginBuilder& plugin);
void add_move_kernels(PluginBuilder& plugin);
void add_nonzero_kernels(PluginBuilder& plugin);
void add_reduction_kernels(PluginBuilder& plugin);
void add_sequence_pool_kernels(PluginBuilder& plugin);
void add_sgd_kernels(PluginBuilder& plugin);
void add_softmax_kernels(PluginBuilder& plugin);

}  // namespace opdock::cuda
