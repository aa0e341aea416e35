// Counts of what became of an engine's calls, and the report that is made of them.
#pragma once

#include <atomic>
#include <map>
#include <string>
#include <vector>

namespace opdock::substitution {

// Either a kernel has served the calls, or they were left to the engine for a reason.
struct Outcome {
  std::string op;      // the engine's
  std::string reason;  // empty if they were served
  std::string kernel;  // "softmax (cpu float32 highway)"; empty if none was found
  std::string plugin;

  auto operator<=>(const Outcome&) const = default;
};

struct Tally {
  std::atomic<int64_t> calls = 0;
  std::atomic<int64_t> nanoseconds_gained = 0;
  std::atomic<int64_t> nodes = 0;  // that were left in the engine's graph, where no call is seen
};

// An op of the engine's that has no mapping.
struct UnmappedOp {
  std::string op;
  int64_t count = 0;  // of calls or nodes
  double seconds = 0;
};

// One thread at a time, but any may add to a Tally.
class Report {
 public:
  // It lasts as long as the report.
  Tally& tally(Outcome outcome);

  // A JSON object: the report's "text", and its "rows" and "unmapped" ops as data.
  std::string to_json(const std::string& title, std::vector<UnmappedOp> unmapped) const;

  int64_t trials = 0;
  double trial_seconds = 0;

 private:
  std::map<Outcome, Tally> tallies_;
  std::map<std::string, int> reason_counts_;  // by op
};

}  // namespace opdock::substitution
