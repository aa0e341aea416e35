// NVIDIA's GPUs as a kind of device: ext/devices.h gives the contract.
#pragma once

#include <opdock/plugin.h>

namespace opdock::cuda {

void add_cuda_device(PluginBuilder& plugin);

}  // namespace opdock::cuda
