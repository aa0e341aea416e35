// A parallel_for that takes every liberty that its contract allows: odd cuts, pieces out of order,
// and preemption at any instruction. A real pool seldom does.
#pragma once

#include <opdock/abi.h>
#include <opdock/span.h>

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "hosts/check/call/random.h"
#include "hosts/check/sandbox/conditions.h"
#include "hosts/check/sandbox/float_mode.h"

namespace opdock::checker {

// Serves the loops of one run of a kernel.
class Schedule {
 public:
  explicit Schedule(const Conditions& conditions)
      : threads_(conditions.threads),
        concurrent_loops_(conditions.is_concurrent ? 8 : 0),
        random_{conditions.schedule} {}

  // What a loop's pieces may race for: the kernel's stack frames, which lie below `edge`, and the
  // pages of its outputs and scratch memory.
  void note_stack(char* edge) { stack_edge_ = edge; }
  void note_written(Span<char> pages) { written_.push_back(pages); }

  OpdockError* run(int64_t count, int64_t grain, OpdockLoopFn body, void* user);

  // Whether a loop had enough items for two threads.
  bool could_split() const { return could_split_; }
  // Set if a piece of a loop that was shared out has changed its thread's floating-point mode.
  const std::optional<Fault>& fault() const { return fault_; }

 private:
  using RunPiece = std::function<void(size_t piece, int worker)>;

  // Runs the first pieces in pairs, so that one of a pair runs while the other is about to write to
  // shared memory. Gives the number of pieces that it has run.
  size_t run_in_pairs(size_t pieces, const RunPiece& run_nth_piece) const;

  std::thread::id kernel_thread_ = std::this_thread::get_id();
  char* stack_edge_ = nullptr;
  std::vector<Span<char>> written_;
  int threads_;
  int concurrent_loops_;  // threads are slow to start, so only a kernel's first loops get them
  Random random_;
  bool could_split_ = false;
  FloatMode pool_mode_;
  std::atomic_flag has_fault_;
  std::optional<Fault> fault_;
};

bool is_in_loop_body();

// Calls task(i) for each i below `count`, each on a new thread, and waits for all.
void run_on_threads(int count, const std::function<void(int)>& task);

// A barrier after which a timer keeps preempting each thread. A race then shows within a few runs,
// even on one core.
class PreemptingBarrier {
 public:
  explicit PreemptingBarrier(int threads) : absent_(threads), unfinished_(threads) {}

  void arrive_and_run(const std::function<void()>& work);
  // Stops waiting for a thread that will never arrive.
  void drop_out() {
    --absent_;
    --unfinished_;
  }
  // Waits until another thread has been preempted or is done, for a millisecond at most. A signal
  // handler may call it.
  void let_another_run();

 private:
  std::atomic<int> absent_;
  std::atomic<int> unfinished_;
  std::atomic<int> turns_ = 0;
};

}  // namespace opdock::checker
