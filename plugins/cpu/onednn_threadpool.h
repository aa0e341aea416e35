// Runs oneDNN on the host's threads.
#pragma once

#include <opdock/context.h>

#include <cstdint>
#include <functional>
#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>

namespace opdock::cpu {

// Serves one run of a kernel, for it borrows that run's context.
class OnednnThreadpool final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit OnednnThreadpool(const Context& ctx) : ctx_(ctx) {}

  int get_num_threads() const override { return ctx_.thread_count(); }
  bool get_in_parallel() const override { return ctx_.in_parallel(); }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& task) override {
    ctx_.parallel_for(count, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) task(static_cast<int>(i), count);
    });
  }

 private:
  Context ctx_;
};

}  // namespace opdock::cpu
