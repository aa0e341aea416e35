// A parallel_for that does all that the contract allows and a real pool seldom does.
#pragma once

#include <opdock/abi.h>

#include <atomic>
#include <functional>

#include "hosts/cli/check/conditions.h"
#include "hosts/cli/check/random.h"

namespace opdock::checker {

// Serves the loops of one run of a kernel.
class Schedule {
 public:
  explicit Schedule(const Conditions& conditions)
      : threads_(conditions.threads),
        concurrent_loops_(conditions.is_concurrent ? 8 : 0),
        random_{conditions.schedule} {}

  OpdockError* run(int64_t count, int64_t grain, OpdockLoopFn body, void* user);

  // Whether a loop had enough items for two threads.
  bool could_share() const { return could_share_; }

 private:
  int threads_;
  int concurrent_loops_;  // threads are slow to start, so only a kernel's first loops get them
  Random random_;
  bool could_share_ = false;
};

bool is_in_loop_body();

// Calls task(i) for each i below `count`, each on a new thread, and waits for all.
void run_on_threads(int count, const std::function<void(int)>& task);

// Where threads wait for each other, and then interrupt each other at random instructions. So a
// race shows in a few runs, even on one core.
class Scramble {
 public:
  explicit Scramble(int threads) : absent_(threads) {}

  void join(const std::function<void()>& work);
  // For a thread that will not come.
  void excuse() { --absent_; }

 private:
  std::atomic<int> absent_;
};

}  // namespace opdock::checker
