// What the device must know about streams that are being captured into a graph.
#pragma once

#include <opdock/cuda.h>

namespace opdock::cuda {

// Which capture a stream is part of.
using CaptureId = unsigned long long;
constexpr CaptureId no_capture = 0;
// Of the default stream, while a blocking stream is being captured.
constexpr CaptureId blocked_by_capture = ~CaptureId{0};

inline CaptureId capture_of(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  CaptureId id = 0;
  const cudaError_t result = cudaStreamGetCaptureInfo(stream, &status, &id);
  if (result == cudaErrorStreamCaptureImplicit) {
    static_cast<void>(cudaGetLastError());
    return blocked_by_capture;
  }
  check(result, "asking whether a stream is captured");
  return status == cudaStreamCaptureStatusNone ? no_capture : id + 1;
}

// While any stream is being captured, CUDA by default refuses calls that might wait for it, on all
// threads, and spoils the capture. This lifts that for calls that have nothing to do with it.
class BesideCapture {
 public:
  BesideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~BesideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  BesideCapture(const BesideCapture&) = delete;
  BesideCapture& operator=(const BesideCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace opdock::cuda
