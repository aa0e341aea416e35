// Takes an op and its backward ops through a list of cases, in child processes, up to the first
// fault.
#pragma once

#include <opdock/host.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "hosts/check/call/call.h"
#include "hosts/check/cases/extremes.h"
#include "hosts/check/cases/values.h"
#include "hosts/check/sandbox/child_state.h"

namespace opdock::checker {

struct Case {
  Call call;
  Distribution distribution = Distribution::mixed;
  bool may_change_distribution = false;  // if the op refuses this one
  Extreme extreme = Extreme::none;
};

// The stages that are skipped for each op. An op whose Stage::memory is skipped is not run at all,
// and nor are its backward ops.
using SkippedStages = std::set<std::pair<const OpUnderTest*, Stage>>;

// What has been run of one op.
struct Coverage {
  std::set<size_t> cases;
  std::set<const Kernel*> kernels;
  std::string refusal;  // the first
  bool has_confirmed_gradient = false;
  bool has_met_python_reference = false;
  std::string python_error;                     // the first
  std::map<std::string, std::string> warnings;  // the first of each kind
};

struct TestRun {
  const Runtime& runtime;
  const OpUnderTest& root;
  uint64_t seed;
  double time_limit;
  SkippedStages skipped;
  bool is_thorough = false;  // the cases are few, so try harder with each
  std::map<const OpUnderTest*, Coverage> coverage;

  std::optional<Failure> run(const std::vector<Case>& given);
};

}  // namespace opdock::checker
