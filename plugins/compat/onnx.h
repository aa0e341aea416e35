// The mappings of the dialect "onnx". A node has two slots, "input" and "output", with its
// variables in their places, and its version is that of the default domain's op set.
#pragma once

#include <opdock/plugin.h>

namespace compat_ops {

void add_onnx_mappings(opdock::PluginBuilder& plugin);
// Those of whole layers: linear, attention, normalisation and embedding.
void add_onnx_layer_mappings(opdock::PluginBuilder& plugin);

}  // namespace compat_ops
