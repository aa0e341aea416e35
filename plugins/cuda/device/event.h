#pragma once

#include <opdock/cuda.h>

namespace opdock::cuda {

// A point in a stream of the GPU that is current when it is made. It may go while it is pending.
class Event {
 public:
  Event() { check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "making an event"); }
  ~Event() { cudaEventDestroy(event_); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void record(cudaStream_t stream) { check(cudaEventRecord(event_, stream), "recording an event"); }
  // Returns at once if it was never recorded.
  void wait() const { check(cudaEventSynchronize(event_), "waiting for the GPU"); }
  void hold_back(cudaStream_t stream) const {
    check(cudaStreamWaitEvent(stream, event_, 0), "ordering two streams");
  }

 private:
  cudaEvent_t event_ = nullptr;
};

}  // namespace opdock::cuda
