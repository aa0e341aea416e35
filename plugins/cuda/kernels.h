// The families of kernels that only move elements or treat each by itself.
#pragma once

#include <opdock/plugin.h>

namespace opdock::cuda {

// For a kernel that takes only these of its op's arguments. It must take every attribute that has
// a default, needed or not, or it serves only the calls that leave that alone.
inline KernelOptions taking(const char* args) { return KernelOptions().args(args); }

void add_activation_kernels(PluginBuilder& plugin);
void add_arithmetic_kernels(PluginBuilder& plugin);
void add_move_kernels(PluginBuilder& plugin);
void add_sgd_kernels(PluginBuilder& plugin);

}  // namespace opdock::cuda
