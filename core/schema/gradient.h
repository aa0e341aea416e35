// Binds backward ops to their forwards, by the names of arguments and outputs.
#pragma once

#include <span>

#include "core/schema/op_definition.h"

namespace opdock::core {

// How `backward` binds to `forward`. Errors name neither op.
Gradient bind_gradient(const OpDefinition& forward, const OpDefinition& backward);

// For all the ops of one plugin: sets `gradient`, `is_backward` and `derivation`.
void link_gradients(std::span<OpDefinition> ops);

}  // namespace opdock::core
