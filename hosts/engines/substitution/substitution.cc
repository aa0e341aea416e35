#include "hosts/engines/substitution/substitution.h"

#include <pthread.h>

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <chrono>
#include <cmath>
#include <mutex>

#include "hosts/engines/substitution/kinds.h"
#include "hosts/engines/substitution/trial.h"

namespace opdock::substitution {
namespace {

using Verdict = Decision::Verdict;

// One trial runs at a time, as two would spoil each other's timing.
constinit std::atomic<bool> is_trial_running = false;
constinit thread_local bool is_own_trial = false;

// It guards all substitutions, so that a fork can hold it. No usual call takes it.
std::mutex& mutex() {
  static std::mutex* const shared = [] {
    pthread_atfork([] { mutex().lock(); }, [] { mutex().unlock(); },
                   [] {
                     mutex().unlock();
                     is_trial_running = is_own_trial;
                   });
    return new std::mutex;
  }();
  return *shared;
}

class TrialLock {
 public:
  TrialLock() { is_own_trial = !is_trial_running.exchange(true); }
  TrialLock(const TrialLock&) = delete;
  TrialLock& operator=(const TrialLock&) = delete;
  ~TrialLock() {
    if (std::exchange(is_own_trial, false)) is_trial_running = false;
  }
};

uint64_t next_site_id() {
  static constinit std::atomic<uint64_t> next = 0;
  return next++;
}

void count(Tally& tally) { tally.calls.fetch_add(1, std::memory_order_relaxed); }

std::string why_left(const Decision& decision) {
  if (decision.verdict == Verdict::slower) return "it is not faster";
  if (decision.verdict == Verdict::differs) return "it differs, with " + decision.difference;
  if (decision.verdict == Verdict::other_shape) return "its mapping gives " + decision.difference;
  return "the engine's result has strides that it can't follow";
}

}  // namespace

// What one thread knows about one exact call.
struct Substitution::Entry {
  enum class State { undecided, served, left };

  State state = State::undecided;
  uint64_t generation = 0;  // of the runtime, from before the route was made
  std::optional<Route> route;
  std::shared_ptr<const Decision> decision;
  Tally* tally = nullptr;           // unless undecided
  bool has_checked_nested = false;  // whether the kernel calls the same others as in its trial
  int64_t wasted_trials = 0;
  std::string why_undecided;
};

class Substitution::Entries {
 public:
  static Entries& of_this_thread() {
    thread_local Entries entries;
    return entries;
  }

  template <class Make>
  const std::shared_ptr<Entry>& find_or_make(const CallKey& key, const Make& make) {
    if (const auto found = table_.find(Words(key.data(), key.size())); found != table_.end()) {
      return found->second;
    }
    std::shared_ptr<Entry> entry = make();
    // A length that grows makes new entries without end.
    if (table_.size() >= most_entries) table_.clear();
    return table_[std::vector(key.begin(), key.end())] = std::move(entry);
  }

 private:
  using Words = std::span<const uint64_t>;

  struct Hash {
    using is_transparent = void;
    size_t operator()(Words words) const {
      uint64_t hash = 0;
      for (const uint64_t word : words) hash = (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15;
      return hash;
    }
  };
  struct Equal {
    using is_transparent = void;
    bool operator()(Words a, Words b) const { return std::ranges::equal(a, b); }
  };

  static constexpr size_t most_entries = 4096;

  boost::unordered_flat_map<std::vector<uint64_t>, std::shared_ptr<Entry>, Hash, Equal> table_;
};

Site::Site(EngineOp op) : EngineOp(std::move(op)), id(next_site_id()) {}

Substitution::Substitution(Settings settings) : settings_(std::move(settings)) {
  require(settings_.policy == "faster" || settings_.policy == "always", "policy is \"",
          settings_.policy, "\", but must be \"faster\" or \"always\"");
  refresh();
}

bool Substitution::is_named(const EngineOp& op, std::string_view mapped_op) const {
  const auto is_listed = [&](std::string_view name) { return settings_.ops->contains(name); };
  return settings_.ops && (is_listed(mapped_op) || std::ranges::any_of(op.names, is_listed));
}

// The runtime is asked outside the mutex, as its own locks are held across a fork too.
void Substitution::refresh() {
  const uint64_t generation = opdock_runtime_generation(settings_.runtime);
  Decisions decisions(settings_.runtime, settings_.engine, settings_.verifies);
  const std::scoped_lock lock(mutex());
  if (decisions_ && generation <= generation_) return;
  decisions_ = std::move(decisions);
  warned_kernels_.clear();
  generation_ = generation;
  ++epoch_;
}

Source Substitution::serve(const Site& site, EngineCall& call) {
  if (opdock_runtime_generation(settings_.runtime) != generation_) refresh();
  const std::shared_ptr<Entry> entry = find_entry(site, call);
  const auto is_ready = [&] {
    if (entry->state == Entry::State::served && !has_same_fills(*entry->decision, call)) {
      entry->state = Entry::State::undecided;
    }
    return entry->state == Entry::State::served;
  };
  if (is_ready()) return run_kernel(site, *entry, call);
  follow_decision(site, *entry);
  if (entry->state == Entry::State::left) {
    count(*entry->tally);
    return Source::none;
  }
  return is_ready() ? run_kernel(site, *entry, call) : try_kernel(site, *entry, call);
}

std::shared_ptr<Substitution::Entry> Substitution::find_entry(const Site& site,
                                                              const EngineCall& call) {
  CallKey key{site.id, epoch_.load()};
  add_description(call, key);
  Entries& entries = Entries::of_this_thread();
  const auto make = [&] { return make_entry(site, call); };
  std::shared_ptr<Entry> entry = entries.find_or_make(key, make);
  if (entry->state == Entry::State::left || entry->route->read.empty()) return entry;

  // The route holds only for the elements that it has read, such as a list of axes.
  follow_decision(site, *entry);
  if (entry->state == Entry::State::left) return entry;
  const std::vector<size_t>& read = entry->route->read;
  size_t index = 0;
  for_each_tensor(call.arguments, [&](const OpdockTensor& tensor) {
    if (std::ranges::count(read, index++) > 0) add_elements(tensor, key);
  });
  return entries.find_or_make(key, [&] {
    std::shared_ptr<Entry> exact = make();
    if (exact->state != Entry::State::left && exact->route->read != read) {
      exact->state = Entry::State::left;
      exact->tally = &tally({site.title, "its mapping reads other tensors from call to call"});
    }
    return exact;
  });
}

std::shared_ptr<Substitution::Entry> Substitution::make_entry(const Site& site,
                                                              const EngineCall& call) {
  auto entry = std::make_shared<Entry>();
  entry->generation = generation_;
  try {
    const Route& route = entry->route.emplace(settings_.runtime, settings_.dialect, site, call);
    require(!settings_.ops || is_named(site, route.mapped_op()), "it is not among `ops`");
  } catch (const Error& error) {
    std::string_view reason = error.what();
    const std::string subject = text(settings_.dialect, ' ', site.type, ": ");
    if (reason.starts_with(subject)) reason.remove_prefix(subject.size());
    entry->state = Entry::State::left;
    entry->tally = &tally({site.title, std::string(reason)});
  }
  return entry;
}

// Brings an undecided entry up to date with what any thread has decided.
void Substitution::follow_decision(const Site& site, Entry& entry) {
  if (entry.state != Entry::State::undecided) return;
  Route& route = *entry.route;
  std::unique_lock lock(mutex());
  entry.decision = decisions_->find_difference(route.kernel_name());
  if (!entry.decision) entry.decision = decisions_->find(route.kind);
  const Decision* decision = entry.decision.get();
  if (decision == nullptr || (decision->verdict == Verdict::right && times())) return;

  const Verdict verdict = decision->verdict;
  const bool is_used = verdict == Verdict::right || verdict == Verdict::faster ||
                       (verdict == Verdict::slower && !times());
  std::string reason = is_used ? "" : why_left(*decision);
  if (reason.empty() && !route.lay_out(decision->orders)) {
    reason = "its result has another rank than when it was verified";
  }
  entry.state = reason.empty() ? Entry::State::served : Entry::State::left;
  entry.has_checked_nested = decision->nested.empty();
  entry.tally = &report_.tally({site.title, reason, route.kernel, route.plugin});
  const bool is_wrong = verdict == Verdict::differs || verdict == Verdict::other_shape;
  if (!is_wrong || !warned_kernels_.insert(decision->kernel).second) return;
  lock.unlock();
  settings_.warn(text("the kernel ", decision->kernel, " differs from ", site.title, " of ",
                      settings_.engine, ": it gave ", decision->difference,
                      ". It is not used in the engine's place; `opdock check` may show its fault"));
}

Source Substitution::run_kernel(const Site& site, Entry& entry, EngineCall& call) {
  Route& route = *entry.route;
  try {
    if (entry.has_checked_nested) {
      route.run(call);
    } else if (const std::string nested = route.run_observed(call);
               nested != entry.decision->nested) {
      // At this size another kernel serves within it, and needs its own decision.
      route.kind += " calling" + nested;
      entry.state = Entry::State::undecided;
      return serve(site, call);
    }
    entry.has_checked_nested = true;
  } catch (const Error& error) {
    count_left(site, entry, text("it has failed: ", error.what()));
    return Source::none;
  }
  // A reload during the call may have brought a kernel that nothing has verified.
  if (opdock_runtime_generation(settings_.runtime) != entry.generation) return serve(site, call);
  if (!call.accepts_results()) {
    count_left(site, entry, "the engine treats some of these values otherwise");
    return Source::none;
  }
  count(*entry.tally);
  entry.tally->nanoseconds_gained.fetch_add(std::llround(entry.decision->seconds_gained * 1e9),
                                            std::memory_order_relaxed);
  return Source::opdock;
}

Source Substitution::try_kernel(const Site& site, Entry& entry, EngineCall& call) {
  // Trials that cost time and decide nothing become rare.
  constexpr int64_t patience = 8;
  const bool is_impatient = entry.wasted_trials >= patience;
  if (is_impatient && ++entry.wasted_trials % 64 != 0) {
    count_left(site, entry, entry.why_undecided);
    return Source::none;
  }
  Trial trial;
  const auto start = std::chrono::steady_clock::now();
  if (const TrialLock lock; !is_own_trial) {
    trial.why_undecided = "another thread was verifying a kernel";
  } else if (!call.can_wait()) {
    trial.why_undecided = "it can't be verified while a graph is captured";
  } else {
    try {
      trial = run_trial(*entry.route, call, settings_.verifies, times());
    } catch (...) {
      count_left(site, entry, "the engine refuses the call");
      throw;
    }
    if (!trial.decision && (trial.has_run_engine || !call.device.is_cpu())) ++entry.wasted_trials;
  }
  if (opdock_runtime_generation(settings_.runtime) != entry.generation) {
    trial = {{}, "plugins changed while it was verified", trial.has_run_engine};
  }
  if (trial.has_run_engine) {
    const std::scoped_lock lock(mutex());
    ++report_.trials;
    report_.trial_seconds +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (trial.decision && generation_ == entry.generation) {
      // Nothing here tells one GPU from another, so only the CPU's decisions are stored.
      decisions_->add(entry.route->kind, *trial.decision, call.device.is_cpu());
      if (trial.decision->verdict == Verdict::differs) ++epoch_;
    }
  }
  if (trial.decision) follow_decision(site, entry);
  if (entry.state == Entry::State::undecided) {
    entry.why_undecided =
        trial.decision ? "plugins changed while it was verified" : trial.why_undecided;
    count_left(site, entry, entry.why_undecided);
    return trial.has_run_engine ? Source::engine : Source::none;
  }
  count(*entry.tally);
  return entry.state == Entry::State::served ? Source::opdock : Source::engine;
}

void Substitution::count_left(const Site& site, const Entry& entry, std::string reason) {
  count(tally({site.title, std::move(reason), entry.route->kernel, entry.route->plugin}));
}

Tally& Substitution::tally(Outcome outcome) {
  const std::scoped_lock lock(mutex());
  return report_.tally(std::move(outcome));
}

std::string Substitution::report(std::vector<UnmappedOp> unmapped) const {
  const std::scoped_lock lock(mutex());
  return report_.to_json(
      text("opdock under ", settings_.engine, ", with the policy \"", settings_.policy, '"'),
      std::move(unmapped));
}

bool is_in_trial() { return is_own_trial; }

}  // namespace opdock::substitution
