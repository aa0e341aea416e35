// What the attributes of a custom call say. opdock/jax/_lowering.py writes them.
#pragma once

#include <xla/ffi/api/c_api.h>

#include "hosts/graph/node.h"

namespace opdock::xla {

constexpr const char* foreign_call = "opdock: the custom call was not made by opdock.jax";

// A digest of all the other attributes, by which a call finds its Node without reading them.
uint64_t read_digest(const XLA_FFI_CallFrame& frame);

graph::SavedNode read_node(const XLA_FFI_CallFrame& frame);

}  // namespace opdock::xla
