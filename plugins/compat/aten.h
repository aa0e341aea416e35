// The mappings of the dialect "aten", PyTorch's own ops. A type is an op's name with its overload,
// such as "add.Tensor". Slots and attributes have the names of its schema, and its results are the
// slot "output".
#pragma once

#include <opdock/plugin.h>

namespace compat_ops {

void add_aten_mappings(opdock::PluginBuilder& plugin);

}  // namespace compat_ops
