#include "hosts/engines/onnxruntime/native/resources.h"

namespace opdock::onnxruntime {
namespace {

// ONNX Runtime does not tell the size of its pool. A smaller one runs several tasks on each thread.
int32_t usable_cpus() {
  static const int32_t count = opdock_usable_cpus();
  return count;
}

}  // namespace

Resources::Resources(const Api& api, OrtKernelContext* context, int32_t threads)
    : api_(api),
      context_(context),
      pool_{sizeof pool_, this, threads > 0 ? threads : usable_cpus(), run},
      allocator_{sizeof allocator_, this, allocate, release},
      options_{sizeof options_, nullptr, &pool_, &allocator_} {}

void Resources::move_to(OpdockDevice device, const OrtMemoryInfo* memory) {
  api_.check(api_->KernelContext_GetGPUComputeStream(context_, &options_.stream));
  gpu_memory_ = memory;
  allocator_.device = device;
  // The CUDA provider gives its option use_tf32 in the place of a pointer. These are the numbers
  // of core/providers/cuda/cuda_resource.h.
  constexpr int resource_version = 3;
  constexpr int use_tf32 = 10011;
  void* is_on = nullptr;
  if (api_.succeeds(
          api_->KernelContext_GetResource(context_, resource_version, use_tf32, &is_on)) &&
      is_on != nullptr) {
    options_.flags = OPDOCK_CALL_ALLOW_TF32;
  }
}

void Resources::run(void* user, int32_t count, void (*task)(void*, int32_t), void* task_user) {
  const Resources& self = *static_cast<Resources*>(user);
  auto run_one = [&](size_t index) { task(task_user, static_cast<int32_t>(index)); };
  const auto call = [](void* function, size_t index) {
    (*static_cast<decltype(run_one)*>(function))(index);
  };
  if (!self.api_.succeeds(
          self.api_->KernelContext_ParallelFor(self.context_, call, count, 0, &run_one))) {
    for (int32_t index = 0; index < count; ++index) run_one(index);
  }
}

bool Resources::find_session_allocator() {
  if (session_allocator_ != nullptr) return true;
  OrtMemoryInfo* cpu = nullptr;
  if (!api_.succeeds(api_->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &cpu))) {
    return false;
  }
  const Owned<OrtMemoryInfo> owned(cpu, api_->ReleaseMemoryInfo);
  const OrtMemoryInfo* memory = gpu_memory_ != nullptr ? gpu_memory_ : cpu;
  return api_.succeeds(api_->KernelContext_GetAllocator(context_, memory, &session_allocator_));
}

void* Resources::allocate(void* user, size_t size) {
  Resources& self = *static_cast<Resources*>(user);
  const Api& api = self.api_;
  void* memory = nullptr;
  const bool is_allocated =
      self.find_session_allocator() &&
      api.succeeds(self.gpu_memory_ == nullptr
                       ? api->AllocatorAlloc(self.session_allocator_, size, &memory)
                       : api->KernelContext_GetScratchBuffer(self.context_, self.gpu_memory_, size,
                                                             &memory));
  return is_allocated ? memory : nullptr;
}

void Resources::release(void* user, void* memory, size_t /*size*/) {
  const Resources& self = *static_cast<Resources*>(user);
  self.api_.succeeds(self.api_->AllocatorFree(self.session_allocator_, memory));
}

}  // namespace opdock::onnxruntime
