// Calls ops for a check, one chosen kernel at a time. Only for a child process.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "hosts/check/call/call.h"
#include "hosts/check/sandbox/child_state.h"
#include "hosts/check/sandbox/guarded_run.h"

namespace opdock::checker {

class Runner {
 public:
  explicit Runner(const Runtime& runtime) : runtime_(runtime) {}

  const Runtime& runtime() const { return runtime_; }

  // Throws a Fault for what the guards find, and an Error if the op refuses the call. With a null
  // kernel the op is called as anyone would call it, without guards.
  Results run(const OpUnderTest& op, const Kernel* kernel, const Call& call,
              const Conditions& conditions = {});
  // The same, where `invoke` makes one call of the op that it is given.
  using Invoke = std::function<Results(const OpdockOp*)>;
  Results run(const OpUnderTest& op, const Kernel* kernel, const Conditions& conditions,
              const Invoke& invoke);
  // Of the latest run.
  const Observations& observations() const { return observations_; }
  // Whether a float has overflowed or underflowed in any run since start_case().
  bool has_left_range() const { return has_left_range_; }
  // Whether the case's values come from the user or an example, and none from the check.
  bool has_given_values() const { return has_given_values_; }
  void start_case(bool has_given_values) {
    has_left_range_ = false;
    has_given_values_ = has_given_values;
  }

  // Makes all calls at the same time, without guards. A call that fails gets empty results.
  std::vector<Results> run_together(const OpUnderTest& op, const Kernel& kernel,
                                    const std::vector<Call>& calls);

  // The kernels that can serve the call on this machine, best first. An op that has no kernels at
  // all gives one null.
  const std::vector<const Kernel*>& fitting(const OpUnderTest& op, const Call& call);

  // The op, narrowed to that kernel unless it is null. Only run() may call it.
  const OpdockOp* select(const OpUnderTest& op, const Kernel* kernel);

  // Why the kernel's device can't be used, or nothing if it can.
  const std::string& device_problem(const Kernel& kernel);

 private:
  using Wrapper = std::function<OpdockError*(OpdockKernelFn, void*, OpdockContext*,
                                             const OpdockValue*, const OpdockValue*)>;

  Results call_op(const OpdockOp* selected, const OpUnderTest& op, const Kernel* kernel,
                  const Call& call, const Conditions& conditions = {}) const;

  const Runtime& runtime_;
  Wrapper wrapper_;
  Observations observations_;
  bool has_left_range_ = false;
  bool has_given_values_ = false;
  std::map<const Kernel*, const OpdockOp*> selected_;
  std::map<std::string, std::vector<const Kernel*>> fitting_;
  std::map<int32_t, std::string> device_problems_;
};

inline Device device_of(const Kernel* kernel) {
  return Device(kernel != nullptr ? kernel->info->device_type : OPDOCK_DEVICE_CPU);
}

}  // namespace opdock::checker
