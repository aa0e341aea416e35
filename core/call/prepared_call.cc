#include "core/call/prepared_call.h"

#include <algorithm>

#include "core/call/call.h"

namespace opdock::core {

using Home = OutputPlan::Home;

PreparedCall::PreparedCall(const OpdockOp& handle, Args args, Values outputs,
                           const CallOptions& options)
    : handle_(handle), runtime_(*handle.runtime), options_(options) {
  try {
    args_ = keep(args);
    // Marks of ownership are left behind, so these are the outputs that the call itself adds.
    OpdockValue made = copy_value(list_value(outputs), storage_);
    const std::unique_ptr<OpdockValue, void (*)(OpdockValue*)> undo(
        &made, [](OpdockValue* value) { release_value(*value); });
    outputs_ = items(made);
    replan();
    make_outputs(items(made));
    outputs_ = keep(items(made));

    for (size_t i = 0; i < outputs.size(); ++i) {
      OpdockValue& from = items(made)[i];
      if (outputs[i].type == OPDOCK_VALUE_NONE) outputs[i] = std::exchange(from, {});
      if (from.type != OPDOCK_VALUE_LIST) continue;
      for (size_t item = 0; item < from.as.list.size; ++item) {
        OpdockValue& to = items(outputs[i])[item];
        if (to.type == OPDOCK_VALUE_NONE) to = std::exchange(items(from)[item], {});
      }
    }
  } catch (...) {
    rethrow_about(handle.definition.name);
  }
}

// A copy that the caller can't change, with a reference to each tensor's memory.
Values PreparedCall::keep(Args values) {
  OpdockValue copy =
      copy_value(list_value({const_cast<OpdockValue*>(values.data()), values.size()}), storage_);
  for (OpdockValue& value : items(copy)) {
    for (OpdockValue& item : items(value)) {
      if (item.type != OPDOCK_VALUE_TENSOR) continue;
      check_description(item.as.tensor, false);
      const OpdockTensor& held = *references_.emplace_back(wrap_tensor(*item.as.tensor));
      OpdockTensor& description = storage_.make<OpdockTensor>(held);
      // Views that an op makes of it must not outlive memory that nobody owns.
      if (item.as.tensor->owner == nullptr) description.owner = nullptr;
      tensors_.push_back(&description);
      item.as.tensor = &description;
    }
  }
  return items(copy);
}

// Views get memory of their own too, and are copied there by each run.
void PreparedCall::make_outputs(Values outputs) {
  CallContext context(plan_.setting, options_);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int size = plan_.list_sizes[i];
    if (size >= 0 && outputs[i].type == OPDOCK_VALUE_NONE) outputs[i] = allocate_list(size);
  }
  for (const OutputPlan& output : plan_.outputs) {
    if (outputs[output.position.index].type == OPDOCK_VALUE_SKIP) continue;
    OpdockValue& value = output.position.in(outputs);
    const OpDefinition& op = handle_.definition;
    const bool is_in_place =
        op.is_inplace && op.outputs[output.position.index].inplace_arg != no_index;
    if (value.type != OPDOCK_VALUE_NONE || output.home == Home::none || is_in_place) continue;
    require(!output.is_pending, "the size of an output depends on data, so it can't be prepared");
    OpdockTensor description = output.description;
    if (output.lod_source != no_index) {
      description.lod = plan_.inputs[output.lod_source].position.in(bound_).as.tensor->lod;
    }
    value = tensor_value(context.allocate(description).release());
    value.flags = OPDOCK_VALUE_OWNED;
  }
}

void PreparedCall::replan() {
  Workspace& workspace = Workspace::of_this_thread();
  const EpochGuard guard(workspace.reader);
  const ArenaScope scope(workspace.scratch);
  direct_generation_ = UINT64_MAX;
  const Op& op = resolve(handle_);
  snapshot_ = op.snapshot->shared_from_this();
  plan_storage_.reset();
  const BoundCall bound = bind_call(op, args_, plan_storage_);
  bound_ = bound.args;
  shown_ = without_skips(outputs_, plan_storage_);
  plan_ = make_plan(*bound.op, bound_, outputs_, plan_storage_, workspace.scratch);
}

bool PreparedCall::is_ready_to_run_directly() const {
  const OpDefinition& op = handle_.definition;
  // An attribute that comes as a tensor must be read again by each run.
  for (size_t i = 0; i < std::min(args_.size(), op.args.size()); ++i) {
    const bool has_tensor =
        std::ranges::count(items(args_[i]), OPDOCK_VALUE_TENSOR, &OpdockValue::type) > 0;
    if (has_tensor && op.args[i].slot == no_index) return false;
  }
  return plan_.is_direct && !op.is_inplace && !runtime_.observers().any() &&
         std::ranges::count(plan_.outputs, Home::fresh, &OutputPlan::home) == 0 &&
         can_run_directly(plan_, bound_, outputs_);
}

void PreparedCall::run_slowly() {
  const uint64_t generation = runtime_.registry().generation();
  if (planned_generation_ != generation) {
    try {
      replan();
    } catch (...) {
      rethrow_about(handle_.definition.name);
    }
    planned_generation_ = generation;
  }
  if (!is_ready_to_run_directly()) {
    Workspace& workspace = Workspace::of_this_thread();
    const ArenaScope scope(workspace.scratch);
    OpdockValue outputs = copy_value(list_value(outputs_), workspace.scratch);
    call(handle_, args_, items(outputs), options_);
    release_value(outputs);
    return;
  }
  counted_outputs_.clear();
  for (const OpdockValue& output : outputs_) {
    if (output.type == OPDOCK_VALUE_TENSOR && output.as.tensor->owner != nullptr) {
      counted_outputs_.push_back(output.as.tensor);
    }
  }
  direct_generation_ = generation;
  run_directly();
}

void PreparedCall::set_data(size_t tensor, void* data) {
  require(tensor < tensors_.size(), "the prepared call has ", tensors_.size(),
          " tensors, and so none with the index ", tensor);
  OpdockTensor& description = *tensors_[tensor];
  const bool was_aligned = is_aligned(description);
  description.data = data;
  description.owner = nullptr;
  // The plan holds, but the tensors may overlap now.
  direct_generation_ = UINT64_MAX;
  if (data == nullptr || is_aligned(description) != was_aligned) planned_generation_ = UINT64_MAX;
}

void PreparedCall::fail_in_kernel(OpdockError* error) const {
  try {
    throw_error(error);
  } catch (...) {
    rethrow_about(handle_.definition.name);
  }
}

}  // namespace opdock::core
