// Chooses the nodes of a graph that opdock takes from ONNX Runtime. That happens before its
// optimiser has fused anything, and before any input is known.
#pragma once

#include <opdock/value.h>

#include "hosts/engines/onnxruntime/substitute/patterns.h"
#include "hosts/engines/substitution/substitution.h"

namespace opdock::onnxruntime {

struct Claims {
  std::vector<Pattern> taken;
  // The nodes that stay with ONNX Runtime. The reason is empty for one that has no mapping.
  std::vector<std::pair<const GraphNode*, std::string>> left;
};

Claims choose_claims(Graph& graph, const substitution::Substitution& substitution);

substitution::EngineOp engine_op_of(const Pattern& pattern);
// The slot "input", still without its items, and then the attributes. They point into the pattern.
std::vector<substitution::Argument> arguments_of(const Pattern& pattern);

}  // namespace opdock::onnxruntime
