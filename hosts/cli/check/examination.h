// Takes an op and its backward ops through a list of cases, in child processes, up to the first
// fault.
#pragma once

#include <opdock/host.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "hosts/cli/check/call.h"
#include "hosts/cli/check/incident.h"
#include "hosts/cli/check/values.h"

namespace opdock::checker {

struct Case {
  Call call;
  Flavour flavour = Flavour::mixed;
  bool may_change_flavour = false;  // if the op refuses this one
};

// The stages that are left out for each op. Without Stage::memory, the op is not run at all, and
// nor are those that follow from it.
using Omissions = std::set<std::pair<const Subject*, Stage>>;

// What has been run of one op.
struct Coverage {
  std::set<size_t> cases;
  std::set<const Kernel*> kernels;
  std::string refusal;  // the first
  bool has_gradient_verdict = false;
  std::map<std::string, std::string> warnings;  // the first of each kind
};

struct Examination {
  const Runtime& runtime;
  const Subject& root;
  uint64_t seed;
  double time_limit;
  Omissions omissions;
  bool is_thorough = false;  // the cases are few, and are meant to show a fault
  std::map<const Subject*, Coverage> coverage;

  std::optional<Incident> run(const std::vector<Case>& given);
};

}  // namespace opdock::checker
