// Fetches the next box of a strided tensor a few cache lines at a time, while arithmetic on the
// present one hides the wait. A processor's own prefetcher doesn't follow short runs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "cpu/contraction/tiling.h"

namespace opdock::cpu {

inline constexpr int64_t cache_line = 64;

// The memory that a box covers, as runs of one length.
struct Footprint {
  Footprint() = default;
  // Strides count bytes. A box too sparse to be worth fetching gives no runs.
  Footprint(Axes box, Side side, int64_t element_size);

  std::vector<int64_t> starts;
  int64_t run_bytes = 0;
};

class Prefetcher {
 public:
  // Queues the `part`th of `parts` of a box. There is room for two.
  void add(const std::byte* base, const Footprint& footprint, int64_t part = 0, int64_t parts = 1) {
    const auto runs = std::ssize(footprint.starts);
    const int64_t* const starts = footprint.starts.data();
    Job job{reinterpret_cast<uintptr_t>(base), starts + part * runs / parts,
            starts + (part + 1) * runs / parts, footprint.run_bytes};
    if (runs < parts) {
      job = {job.base + part * (job.run_bytes / parts), starts, starts + runs,
             job.run_bytes / parts};
    }
    lines_ += (job.end - job.next) * (job.run_bytes / cache_line + 1);
    waiting_ = std::exchange(job_, job);
  }

  bool is_idle() const { return lines_ == 0; }

  // Spreads what is queued over so many calls of `step`.
  void pace(int64_t steps) { quota_ = divide_up(lines_, steps); }

  [[gnu::always_inline]] void step() {
    for (int64_t i = 0; i < quota_; ++i, at_ += cache_line) {
      if (at_ >= run_end_ && !start_run()) return;
      __builtin_prefetch(reinterpret_cast<const void*>(at_), 0, 2);
    }
  }

 private:
  struct Job {
    uintptr_t base = 0;
    const int64_t* next = nullptr;
    const int64_t* end = nullptr;
    int64_t run_bytes = 0;
  };

  [[gnu::always_inline]] bool start_run() {
    if (job_.next == job_.end) job_ = std::exchange(waiting_, {});
    if (job_.next == job_.end) {
      quota_ = 0;
      return false;
    }
    const uintptr_t start = job_.base + *job_.next++;
    at_ = start / cache_line * cache_line;
    run_end_ = start + job_.run_bytes;
    return true;
  }

  Job job_;
  Job waiting_;
  uintptr_t at_ = 0;
  uintptr_t run_end_ = 0;
  int64_t lines_ = 0;
  int64_t quota_ = 0;
};

}  // namespace opdock::cpu
