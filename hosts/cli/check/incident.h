// What the parent makes of a child that has ended with a fault.
#pragma once

#include <optional>
#include <string>

#include "hosts/cli/check/call.h"
#include "hosts/cli/check/fault.h"

namespace opdock::checker {

// A fault, with all that the scene showed.
struct Incident {
  Fault fault;
  const Subject* examined;
  Stage stage;
  const Subject* subject;
  const Kernel* kernel;
  std::string input;
  std::optional<size_t> place;  // among the cases
  Call call;                    // of the first op
};

// For the child that has just ended with this fault. Whatever goes wrong only under some condition
// is named for the condition.
Incident read_incident(Fault fault);

}  // namespace opdock::checker
