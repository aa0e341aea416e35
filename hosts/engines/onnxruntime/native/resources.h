// What ONNX Runtime lends to one run of a kernel: its threads, allocator and stream.
#pragma once

#include <opdock/c_api.h>

#include "hosts/engines/onnxruntime/native/api.h"

namespace opdock::onnxruntime {

class Resources {
 public:
  // On the CPU. With 0 `threads`, loops are cut up for all of the process's CPUs.
  Resources(const Api& api, OrtKernelContext* context, int32_t threads = 0);
  Resources(const Resources&) = delete;
  Resources& operator=(const Resources&) = delete;
  ~Resources() {
    if (session_allocator_ != nullptr) api_->ReleaseAllocator(session_allocator_);
  }

  // On the GPU whose memory that is.
  void move_to(OpdockDevice device, const OrtMemoryInfo* memory);

  const OpdockCallOptions& options() const { return options_; }

 private:
  static void run(void* user, int32_t count, void (*task)(void*, int32_t), void* task_user);
  static void* allocate(void* user, size_t size);
  static void release(void* user, void* memory, size_t size);
  bool find_session_allocator();

  const Api& api_;
  OrtKernelContext* context_;
  const OrtMemoryInfo* gpu_memory_ = nullptr;
  OrtAllocator* session_allocator_ = nullptr;  // asked for on first use, as most calls need none
  OpdockThreadPool pool_;
  OpdockAllocator allocator_;
  OpdockCallOptions options_;
};

}  // namespace opdock::onnxruntime
