#include "core/call/call.h"

#include <glog/logging.h>

#include "core/call/arguments.h"
#include "core/call/execution.h"
#include "core/sharding/distributed_call.h"

namespace opdock::core {
namespace {

using Home = OutputPlan::Home;

// The common case: nothing to convert, so the kernel gets the caller's own values.
[[gnu::always_inline]] inline void execute_directly(const Plan& plan, Args args, Values outputs,
                                                    CallContext& context) {
  // Takes back the new outputs if the call fails.
  struct Undo {
    Values outputs;
    uint32_t allocated = 0;

    ~Undo() {
      for (size_t i = 0; allocated >> i != 0; ++i) {
        if ((allocated >> i & 1) != 0) release_value(outputs[i]);
      }
    }
  } undo{outputs};

  bool is_any_left_out = false;
  for (const OutputPlan& output : plan.outputs) {
    OpdockValue& value = outputs[output.position.index];
    if (output.home == Home::given) {
      note_write(*value.as.tensor);
    } else if (output.home == Home::fresh) {
      value.as.tensor = context.allocate(output.description).release();
      value.type = OPDOCK_VALUE_TENSOR;
      value.flags = OPDOCK_VALUE_OWNED;
      undo.allocated |= 1U << output.position.index;
    } else {
      is_any_left_out = true;
    }
  }
  run_kernel(plan, args, is_any_left_out ? without_skips(outputs, context.arena()) : Args(outputs),
             context);
  undo.allocated = 0;
}

std::string describe_kernel(const Plan& plan) {
  if (plan.kernel == nullptr) return "view";
  const KernelManifest& kernel = plan.kernel->manifest();
  return text(kernel_key(kernel), ' ',
              kernel.label.empty() ? plan.kernel->plugin->manifest().name : kernel.label);
}

[[gnu::noinline]] void execute_watched(const Plan& plan, Args args, Values outputs,
                                       CallContext& context) {
  const std::string& name = plan.op->definition().name;
  Observers& observers = context.runtime().observers();
  const bool is_watched = observers.any();
  const int64_t start = is_watched ? now_ns() : 0;
  VLOG(3) << "calling " << name << ": " << describe_kernel(plan);

  if (plan.setting.device != plan.device) {
    const std::string cause = text("no kernel for ", plan.device, ' ', plan.dtype);
    context.runtime().warn_once(
        text(name, ": ", cause, ", so it runs on the CPU, with copies both ways"));
    if (is_watched)
      observers.tell({Event::Kind::fallback, name, cause, plan.dtype, plan.device, start});
  }
  execute(plan, args, outputs, context);
  if (is_watched) {
    observers.tell({Event::Kind::call, name, describe_kernel(plan), plan.dtype, plan.setting.device,
                    start, now_ns() - start});
  }
}

[[gnu::always_inline]] inline void follow(PlanCache::Entry& entry, Args args, Values outputs,
                                          const CallOptions& options) {
  const PlanCache::Use use(entry);
  const Plan& plan = entry.plan;
  CallContext context(plan.setting, options);
  if (plan.is_direct && !context.runtime().observers().any() &&
      can_run_directly(plan, args, outputs)) {
    execute_directly(plan, args, outputs, context);
  } else {
    execute_watched(plan, args, outputs, context);
  }
}

// An op that is in place and invokes another has that one write to its inputs.
Values outputs_in_place(const OpDefinition& op, Args args, Values outputs, Arena& arena) {
  const Values given = arena.copy(outputs.data(), outputs.size());
  for (size_t i = 0; i < std::min(given.size(), op.outputs.size()); ++i) {
    const int arg = op.outputs[i].inplace_arg;
    if (arg == no_index || arg >= std::ssize(args)) continue;
    require(args[arg].type != OPDOCK_VALUE_LIST, "a list can't be written in place through invoke");
    if (given[i].type == OPDOCK_VALUE_TENSOR && args[arg].type == OPDOCK_VALUE_TENSOR) {
      check_description(given[i].as.tensor);
      check_given_in_place(*given[i].as.tensor, *args[arg].as.tensor);
    }
    given[i] = copy_value(args[arg], arena);
  }
  return given;
}

[[gnu::noinline]] void bind_and_call(const Op& op, Args args, Values outputs,
                                     const CallOptions& options, Workspace& workspace) {
  // No plan fits a distributed tensor, so every call with one comes this way.
  if (holds_distributed(args) || holds_distributed(outputs)) {
    return call_distributed(op, args, outputs, options);
  }
  const ArenaScope scope(workspace.scratch);
  const BoundCall bound = bind_call(op, args, workspace.scratch);
  const bool is_redirected = bound.op != &op && op.definition().is_inplace;
  const Values used =
      is_redirected ? outputs_in_place(op.definition(), args, outputs, workspace.scratch) : outputs;
  follow(workspace.plans.find_or_make(*bound.op, bound.args, used, workspace.scratch), bound.args,
         used, options);
  for (size_t i = 0; is_redirected && i < outputs.size(); ++i) {
    if (outputs[i].type == OPDOCK_VALUE_NONE) outputs[i] = used[i];
  }
}

[[gnu::always_inline]] inline void call_guarded(const Op& op, Args args, Values outputs,
                                                const CallOptions& options, Workspace& workspace) {
  try {
    require(workspace.reader.depth() <= PlanCache::ways, "calls of ops are nested more than ",
            PlanCache::ways, " deep");
    if (PlanCache::Entry* entry = workspace.plans.find_latest(op, args, outputs)) {
      follow(*entry, args, outputs, options);
    } else {
      bind_and_call(op, args, outputs, options, workspace);
    }
  } catch (...) {
    rethrow_about(op.definition().name);
  }
}

}  // namespace

BoundCall bind_call(const Op& op, Args args, Arena& arena, uint32_t tensor_type) {
  const OpDefinition& definition = op.definition();
  args = bind_arguments(definition, args, arena);
  if (definition.invoke.empty()) return {&op, args};
  if (op.invoked == nullptr) fail(ErrorCode::not_found, op.invoke_problem);
  check_arguments(definition, args, tensor_type);
  return bind_call(*op.invoked, op.invocation->arguments(args, arena), arena, tensor_type);
}

void call(const OpdockOp& handle, Args args, Values outputs, const CallOptions& options) {
  Workspace& workspace = Workspace::of_this_thread();
  const EpochGuard guard(workspace.reader);
  call_guarded(resolve(handle), args, outputs, options, workspace);
}

void call_unnamed(const Op& op, Args args, Values outputs, const CallOptions& options) {
  bind_and_call(op, args, outputs, options, Workspace::of_this_thread());
}

void call(const Op& op, Args args, Values outputs, const CallOptions& options) {
  Workspace& workspace = Workspace::of_this_thread();
  const EpochGuard guard(workspace.reader);
  call_guarded(op, args, outputs, options, workspace);
}

}  // namespace opdock::core
