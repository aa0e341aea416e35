// Serves an engine's own ops with opdock's kernels, where those are right and worth it.
//
//   1. A call finds its Route in a table of its thread, or maps the op to make one.
//   2. The route's kind of call finds its Decision, or a trial makes one.
//   3. The kernel runs, or the call is left to the engine, and a Tally counts it.
// docs/guide/speed-up-a-model.md describes it for users.
#pragma once

#include <functional>
#include <optional>
#include <set>

#include "hosts/engines/substitution/decisions.h"
#include "hosts/engines/substitution/engine_call.h"
#include "hosts/engines/substitution/report.h"

namespace opdock::substitution {

struct Settings {
  OpdockRuntime* runtime = nullptr;
  const char* dialect = nullptr;
  std::string engine;  // with its release: "PyTorch 2.16.0"
  std::string policy = "faster";
  // Names of the engine's ops or of opdock's. Nothing for all.
  std::optional<std::set<std::string, std::less<>>> ops;
  bool verifies = true;
  std::function<void(const std::string&)> warn;  // on any thread, with no lock held
};

// An EngineOp that can be served. It must outlive its calls.
struct Site : EngineOp {
  explicit Site(EngineOp op);

  const uint64_t id;  // no other site of this process has had it
};

// Any thread.
class Substitution {
 public:
  // Throws for an unknown policy.
  explicit Substitution(Settings settings);

  const Settings& settings() const { return settings_; }
  bool times() const { return settings_.policy == "faster"; }
  // Whether `ops` names the engine's op, or the op that it is mapped to.
  bool is_named(const EngineOp& op, std::string_view mapped_op) const;

  // It throws only what the engine's own kernel throws.
  Source serve(const Site& site, EngineCall& call);

  // For what the adapter itself leaves to the engine.
  Tally& tally(Outcome outcome);
  // As Report::to_json.
  std::string report(std::vector<UnmappedOp> unmapped) const;

 private:
  struct Entry;
  class Entries;

  void refresh();
  std::shared_ptr<Entry> find_entry(const Site& site, const EngineCall& call);
  std::shared_ptr<Entry> make_entry(const Site& site, const EngineCall& call);
  void follow_decision(const Site& site, Entry& entry);
  Source run_kernel(const Site& site, Entry& entry, EngineCall& call);
  Source try_kernel(const Site& site, Entry& entry, EngineCall& call);
  void count_left(const Site& site, const Entry& entry, std::string reason);

  Settings settings_;
  // Rises when all entries are out of date: after a reload, or when a kernel is found to differ.
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<uint64_t> generation_ = 0;  // the runtime's, for which `decisions_` hold

  // Under the mutex of substitution.cc.
  std::optional<Decisions> decisions_;
  std::set<std::string> warned_kernels_;
  Report report_;
};

// Whether this thread is in a trial. The engine's ops must then be left alone, and not be counted.
bool is_in_trial();

}  // namespace opdock::substitution
