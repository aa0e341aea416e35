// Names a kernel's work in Nsight Systems, and in whatever else reads NVTX.
#pragma once

namespace opdock::cuda {

// A range in the domain "opdock", for as long as this lives. With no profiler it does nothing.
class Range {
 public:
  explicit Range(const char* op);
  ~Range();
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
};

}  // namespace opdock::cuda
