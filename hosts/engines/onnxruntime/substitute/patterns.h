// Groups of nodes that exporters write for one layer, each as the one op that mappings are shown.
#pragma once

#include <span>

#include "hosts/engines/onnxruntime/substitute/graph.h"

namespace opdock::onnxruntime {

// A value as the op sees it, which may be a transposed view of the value.
struct Operand {
  const GraphValue* value = nullptr;  // null if it is left out
  std::vector<int64_t> perm;          // axis i of the view is axis perm[i] of the value; or empty
  bool swaps_last_axes = false;       // after `perm`

  // The axes of the view, or nothing if the value's rank does not allow it.
  std::optional<std::vector<int64_t>> axes_for(int rank) const;
};

// One node, or a group that is closed: only its outputs are read from outside.
struct Pattern {
  // A row of attention's result for which the op and the nodes may differ. The op gives zeros if
  // all keys are masked, where a softmax gives NaN. And it keeps a NaN that a Where would replace.
  enum class Doubt { none, zero_row, nan_row };

  std::vector<GraphNode*> members;
  std::string type;
  int64_t version = 0;
  std::string title;  // in the report
  std::string name;   // by which `ops` chooses it
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  graph::Attributes attributes;
  Doubt doubt = Doubt::none;
};

Pattern single_node(GraphNode& node, const Graph& graph);

// Gives the patterns that start from a node, the largest first. None has a node that is taken.
using Matcher = std::vector<Pattern> (*)(GraphNode& node);
// In the order in which they are to be tried on a whole graph.
std::span<const Matcher> matchers();

}  // namespace opdock::onnxruntime
