// Holds a kernel against the engine's own on one call's inputs, and times the two.
#pragma once

#include <optional>

#include "hosts/engines/substitution/decisions.h"
#include "hosts/engines/substitution/route.h"

namespace opdock::substitution {

struct Trial {
  std::optional<Decision> decision;
  std::string why_undecided;
  // With a decision that the kernel is right, the call holds both sets of results.
  bool has_run_engine = false;
};

// Without `compares`, the engine runs only to show its results' strides.
Trial run_trial(Route& route, EngineCall& call, bool compares, bool times);

// Whether each input that was all zeros or all ones in the trial still is.
bool has_same_fills(const Decision& decision, const EngineCall& call);

}  // namespace opdock::substitution
