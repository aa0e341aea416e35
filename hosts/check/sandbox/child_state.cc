#include "hosts/check/sandbox/child_state.h"

#include <opdock/error.h>
#include <sys/mman.h>

namespace opdock::checker {
namespace {

std::string describe(const Conditions& conditions, const OpUnderTest& op, const Kernel* kernel) {
  if (conditions.arrangement != Arrangement::dense) {
    const char* const hows[] = {"",
                                "broadcast",
                                "transposed",
                                "padded at the end of each row",
                                "spread out with gaps",
                                "reversed"};
    const int param = conditions.arranged_param;
    const int inputs = static_cast<int>(kernel->args.size());
    const char* name = param < 0        ? "each strided tensor"
                       : param < inputs ? op.arg(kernel->args[param]).name
                                        : op.output(param - inputs).name;
    return text(" (with ", name, ' ', hows[static_cast<int>(conditions.arrangement)], ')');
  }
  if (conditions.threads > 1) return text(" (with ", conditions.threads, " threads)");
  if (conditions.skipped_output >= 0) {
    return text(" (without ", op.output(conditions.skipped_output).name, ')');
  }
  return "";
}

// The fault to report if a kernel that passed under the default conditions crashes under these.
std::optional<Fault> find_cause(const Conditions& conditions) {
  if (conditions.arrangement != Arrangement::dense) {
    return Fault{FaultKind::ignored_strides, "it takes strides, but does not follow them"};
  }
  if (conditions.has_concurrent_calls)
    return Fault{FaultKind::shared_state, "calls that run at the same time disturb each other"};
  if (conditions.is_concurrent)
    return Fault{FaultKind::race, "the pieces of a loop disturb each other"};
  if (conditions.threads > 1)
    return Fault{FaultKind::thread_dependence, "it fails when its loops are shared out"};
  if (conditions.is_sharded)
    return Fault{FaultKind::wrong_sharding, "it fails on the shards that its rule allows"};
  if (conditions.output != Filler::first)
    return Fault{FaultKind::old_contents, "it depends on what the output held before"};
  if (conditions.scratch != Filler::first) {
    return Fault{FaultKind::uninitialised_memory,
                 "it depends on memory that it allocates and does not fill"};
  }
  return std::nullopt;
}

}  // namespace

ChildState& child_state() {
  static ChildState* const shared = [] {
    void* memory = mmap(nullptr, sizeof(ChildState), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    return new (memory) ChildState;
  }();
  return *shared;
}

void publish_call(const OpUnderTest& op, const Kernel* kernel, const Conditions& conditions) {
  ChildState& state = child_state();
  state.called_op = &op;
  state.kernel = kernel;
  state.conditions = conditions;
  ++state.call_count;
}

Failure read_failure(Fault fault) {
  const ChildState& state = child_state();
  const Conditions& conditions = state.conditions;
  // A piece of a loop that overruns a buffer is out of bounds, however the loop is cut.
  const bool is_only_cut = conditions.threads > 1 && !conditions.is_concurrent;
  const bool is_symptom = (is_stray_access(fault.kind) && !is_only_cut) ||
                          fault.kind == FaultKind::crash || fault.kind == FaultKind::hang;
  if (const std::optional<Fault> cause = find_cause(conditions); cause && is_symptom) {
    fault.kind = cause->kind;
    fault.message = text(cause->message, ": ", fault.message);
  }
  if (state.called_op != nullptr)
    fault.message += describe(conditions, *state.called_op, state.kernel);
  // An in-place variant has no kernels of its own.
  const OpUnderTest* op = conditions.is_in_place ? state.tested_op : state.called_op;
  return {fault,        state.tested_op,   state.stage,    op,
          state.kernel, state.input.str(), state.backtrace};
}

}  // namespace opdock::checker
