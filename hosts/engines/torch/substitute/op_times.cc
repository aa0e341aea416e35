#include "hosts/engines/torch/substitute/op_times.h"

#include <chrono>
#include <map>
#include <memory>
#include <mutex>

#include "hosts/engines/substitution/substitution.h"
#include "hosts/engines/torch/native/shim.h"

namespace opdock::torch {
namespace {

using Clock = std::chrono::steady_clock;

// Counts of calls, nested ones too.
constexpr int64_t first_run = 50'000;
constexpr int64_t later_run = 1'000;
constexpr int64_t calls_for_each_later_run = 100'000;

struct Record;  // at::RecordFunction

// at::RecordFunctionCallback. Its flags say which scopes to watch, and the first is that of ops.
struct Callback {
  std::unique_ptr<char> (*start)(const Record& record);
  void (*end)(const Record& record, void* context);
  double probability;
  std::array<bool, 64> flags{true};
};

struct Total {
  bool is_composite = false;
  int64_t calls = 0;
  double seconds = 0;
};

struct Timing {
  Timing() {
    find(add_callback, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE");
    find(remove_callback, "_ZN2at14removeCallbackEm");
    find(disable_callback, "_ZN2at15disableCallbackEm");
    find(enable_callback, "_ZN2at16reenableCallbackEm");
    find(name, "_ZNK2at14RecordFunction4nameEv");
    find(overload, "_ZNK2at14RecordFunction13overload_nameEv");
  }

  uint64_t (*add_callback)(Callback callback) = nullptr;
  void (*remove_callback)(uint64_t handle) = nullptr;
  void (*disable_callback)(uint64_t handle) = nullptr;
  void (*enable_callback)(uint64_t handle) = nullptr;
  const char* (*name)(const Record& record) = nullptr;
  const char* (*overload)(const Record& record) = nullptr;

  // A callback only ever tries to take it, so that neither contention nor a fork can block an op.
  std::mutex mutex;
  uint64_t watcher = 0;  // 0 while stopped
  uint64_t alarm = 0;
  int64_t calls_left = 0;
  int64_t weight = 1;  // how many calls a watched one stands for
  std::map<std::string, Total, std::less<>> totals;
};

Timing& timing() {
  static auto* const shared = new Timing;
  return *shared;
}

// The outermost op on this thread that is being timed.
struct Running {
  const Record* record;
  Total* total;  // totals are never removed
  Clock::time_point start;
};
constinit thread_local Running running{};

std::unique_ptr<char> on_start(const Record& record) {
  Timing& all = timing();
  const std::unique_lock lock(all.mutex, std::try_to_lock);
  if (!lock || all.watcher == 0 || substitution::is_in_trial()) return nullptr;
  if (--all.calls_left == 0) all.disable_callback(all.watcher);
  if (running.record != nullptr) return nullptr;
  const std::string_view overload = all.overload(record);
  Total& total = all.totals[text(all.name(record), overload.empty() ? "" : ".", overload)];
  if (!total.is_composite) running = {&record, &total, Clock::now()};
  return nullptr;
}

void on_end(const Record& record, void* /*context*/) {
  if (running.record != &record) return;
  const double seconds = std::chrono::duration<double>(Clock::now() - running.start).count();
  running.record = nullptr;
  Timing& all = timing();
  if (const std::unique_lock lock(all.mutex, std::try_to_lock); lock) {
    running.total->calls += all.weight;
    running.total->seconds += seconds * static_cast<double>(all.weight);
  }
}

std::unique_ptr<char> on_alarm(const Record& /*record*/) {
  Timing& all = timing();
  const std::unique_lock lock(all.mutex, std::try_to_lock);
  if (!lock || all.watcher == 0 || all.calls_left > 0) return nullptr;
  all.calls_left = later_run;
  all.weight = calls_for_each_later_run / later_run;
  all.enable_callback(all.watcher);
  return nullptr;
}

// In a forked child the mutex may be held for good, and then there is no timing.
std::unique_lock<std::mutex> lock_if_possible() {
  std::unique_lock lock(timing().mutex, std::defer_lock);
  const auto deadline = Clock::now() + std::chrono::seconds(1);
  while (!lock.try_lock() && Clock::now() < deadline) sched_yield();
  return lock;
}

}  // namespace

void start_timing_ops(const std::vector<std::string>& composite_ops) {
  const auto lock = lock_if_possible();
  Timing& all = timing();
  if (!lock || all.watcher != 0) return;
  for (auto& [name, total] : all.totals) total = {};
  for (const std::string& name : composite_ops) all.totals[name].is_composite = true;
  all.calls_left = first_run;
  all.weight = 1;
  all.watcher = all.add_callback({on_start, on_end, 1});
  all.alarm = all.add_callback({on_alarm, nullptr, 1.0 / calls_for_each_later_run});
}

void stop_timing_ops() {
  const auto lock = lock_if_possible();
  Timing& all = timing();
  if (!lock || all.watcher == 0) return;
  all.remove_callback(std::exchange(all.watcher, 0));
  all.remove_callback(all.alarm);
}

std::vector<substitution::UnmappedOp> op_times() {
  std::vector<substitution::UnmappedOp> ops;
  if (const auto lock = lock_if_possible()) {
    for (const auto& [name, total] : timing().totals) {
      if (total.calls > 0) ops.push_back({name, total.calls, total.seconds});
    }
  }
  return ops;
}

}  // namespace opdock::torch
