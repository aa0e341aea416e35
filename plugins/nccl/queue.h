// The collectives that are queued on one GPU, and have not been seen to end.
#pragma once

#include <nccl.h>

#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "common/watchdog/watchdog.h"

namespace opdock::nccl {

// NCCL's words for a result, with what it last said of an error.
std::string describe(ncclResult_t result, ncclComm_t comm);

// It ends the process if one of them fails or is stuck: the work behind it would read garbage, and
// the call that queued it has long returned. The GPU must be the caller's current one.
class Queue {
 public:
  // Lasts as long as the process, whose exit waits for it to be empty.
  static Queue& of_gpu(int index);

  // Makes the stream wait for the latest collective. Those of two communicators can deadlock if
  // they run at once.
  void order(cudaStream_t stream);
  // Notes that a collective has just been queued.
  void add(ncclComm_t comm, cudaStream_t stream, double timeout);
  void wait_until_empty();

  explicit Queue(int index);

 private:
  struct Entry {
    ncclComm_t comm;
    cudaEvent_t end;
    double timeout;
    double waited = 0;  // since it became the oldest
  };

  void drop_ended();
  void look(double seconds);

  int index_;
  std::mutex mutex_;
  std::deque<Entry> entries_;
  std::vector<cudaEvent_t> spare_events_;
  watchdog::Watch watch_;
};

}  // namespace opdock::nccl
