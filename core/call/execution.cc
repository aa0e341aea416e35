#include "core/call/execution.h"

#include <glog/logging.h>
#include <opdock/ext/wide_numbers.h>

#include <algorithm>
#include <functional>

#include "core/call/kernel_choice.h"
#include "core/call/packing.h"
#include "core/call/transfer.h"
#include "core/tensor/cpu_copy.h"

namespace opdock::core {

using Destination = OutputPlan::Destination;

class StagedCall {
 public:
  StagedCall(const Plan& plan, Args args, Values outputs, CallContext& context)
      : plan_(plan),
        definition_(plan.op->definition()),
        args_(args),
        outputs_(outputs),
        context_(context),
        arena_(context.arena()),
        inputs_(arena_.make_array<OpdockTensor>(plan.inputs.size())),
        results_(arena_.make_array<OpdockTensor>(plan.outputs.size())),
        staged_inputs_(arena_.make_array<OpdockTensor>(plan.inputs.size())),
        staged_outputs_(arena_.make_array<OpdockTensor>(plan.outputs.size())) {}

  void run() {
    for (size_t i = 0; i < inputs_.size(); ++i) read_input(i);
    for (size_t i = 0; i < results_.size(); ++i) find_result_memory(i);
    const std::span<Written> written = find_written();

    if (plan_.runs_kernel) {
      for (size_t i = 0; i < inputs_.size(); ++i) stage_input(i, written);
      for (size_t i = 0; i < results_.size(); ++i) stage_output(i);
      for (const Written& output : written) {
        if (plan_.outputs[output.index].destination != Destination::view)
          note_write(callers_tensor(output.index));
      }
      call_kernel();
      for (size_t i = 0; i < results_.size(); ++i) collect(i);
    }
    for (size_t i = 0; i < results_.size(); ++i) fill_given(i);
    hand_over();
  }

  void allocate_pending(const OpdockTensor* output, Shape shape) {
    const bool is_staged = std::greater_equal()(output, staged_outputs_.data()) &&
                           std::less()(output, staged_outputs_.data() + staged_outputs_.size());
    const size_t index = is_staged ? output - staged_outputs_.data() : 0;
    require(is_staged && plan_.outputs[index].is_pending, "only a pending output can be allocated");
    const OutputPlan& plan = plan_.outputs[index];
    const std::string& name = plan_.op->definition().schema.outputs[plan.position.index].name;
    require(output->owner == nullptr, "the kernel allocates ", name, " twice");

    // Inference gave no shape at all if it gave no rank.
    const OpdockTensor& inferred = plan.description;
    bool fits = inferred.shape == nullptr || static_cast<size_t>(inferred.rank) == shape.size();
    for (int axis = inferred.kind == OPDOCK_KIND_DENSE ? 0 : 1; fits && axis < inferred.rank;
         ++axis) {
      fits = inferred.shape[axis] < 0 || inferred.shape[axis] == shape[axis];
    }
    require(fits, "the kernel gives ", name, " the shape ", shape, ", but inference gave ",
            shape_of(inferred));

    OpdockTensor description =
        describe_dense(shape, plan.staging.dtype, plan.staging.device, context_.arena());
    description.kind = output->kind;
    description.layout = output->layout;
    description.lod = output->lod;
    description.lod_levels = output->lod_levels;
    description.height = output->height;
    staged_outputs_[index] = context_.keep(context_.allocate(description));
  }

 private:
  // Memory of the caller's that the call writes to.
  struct Written {
    Extent extent;
    size_t index;
  };

  TensorName input_name(size_t index) const {
    const Position& at = plan_.inputs[index].position;
    return {definition_.schema.args[at.index].name, args_[at.index], at.item};
  }

  TensorName output_name(size_t index) const {
    const Position& at = plan_.outputs[index].position;
    TensorName name;
    name.name = definition_.schema.outputs[at.index].name;
    if (plan_.list_sizes[at.index] >= 0) name.item = static_cast<int>(at.item);
    return name;
  }

  // Does a copy that the caller did not ask for, and tells the observers.
  template <class Copy>
  OpdockTensor observe_copy(TensorName name, const char* cause, const Copy& copy) {
    Observers& observers = context_.runtime().observers();
    if (!observers.any()) return copy();
    const int64_t start = now_ns();
    const OpdockTensor result = copy();
    observers.tell({Event::Kind::copy, definition_.name, text(name, ": ", cause), result.dtype,
                    result.device, start, now_ns() - start,
                    numel(result) * DType(result.dtype).size()});
    return result;
  }

  void read_input(size_t index) {
    inputs_[index] = without_offset(*plan_.inputs[index].position.in(args_).as.tensor);
    with_subject(input_name(index), [&] {
      check_lod(inputs_[index]);
      constexpr uint32_t number_flags =
          OPDOCK_TENSOR_COUNTS_AS_FLOAT16 | OPDOCK_TENSOR_COUNTS_AS_BFLOAT16;
      if ((inputs_[index].flags & number_flags) != 0) {
        check_number_fits(inputs_[index], plan_.inputs[index].staging.dtype);
        inputs_[index].flags = OPDOCK_TENSOR_READ_ONLY;
      }
    });
  }

  // The caller's tensor for an output that is given or in place.
  OpdockTensor callers_tensor(size_t index) const {
    const OutputPlan& output = plan_.outputs[index];
    if (output.destination == Destination::input) return inputs_[output.alias];
    return without_offset(*output.position.in(outputs_).as.tensor);
  }

  OpdockTensor described(const OutputPlan& output) const {
    OpdockTensor description = output.description;
    if (output.lod_source != no_index) description.lod = inputs_[output.lod_source].lod;
    return description;
  }

  void find_result_memory(size_t index) {
    const OutputPlan& output = plan_.outputs[index];
    if (output.is_pending) return;
    if (output.destination == Destination::given || output.destination == Destination::input) {
      results_[index] = callers_tensor(index);
      if (output.destination == Destination::input && output.is_given) {
        check_given_in_place(*output.position.in(outputs_).as.tensor, results_[index]);
      }
    } else if (output.destination == Destination::fresh) {
      results_[index] = context_.keep(context_.allocate(described(output)));
    } else if (output.destination == Destination::view) {
      results_[index] = context_.keep(wrap_tensor(make_view(output)));
    }
  }

  // The view is of a copy if strides can't give its shape, or if the op has a kernel that could
  // write to an input that must not change. The copy then replaces the input for the whole call.
  OpdockTensor make_view(const OutputPlan& output) {
    OpdockTensor& input = inputs_[output.alias];
    const Shape shape = shape_of(output.description);
    const bool is_protected = !is_writable(input) || output.is_given ||
                              (plan_.runs_kernel && needs_canonical_bools(input));
    std::optional<OpdockTensor> view = reshaped(input, shape, arena_);
    if (!view || (is_protected && plan_.runs_kernel)) {
      input = observe_copy(input_name(output.alias), "can't be viewed", [&] {
        OpdockTensor dense = describe_dense(shape_of(input), input.dtype, input.device, arena_);
        const OpdockTensor& copy = context_.keep(context_.allocate(dense));
        transfer(context_, copy, input);
        dense = input;
        dense.data = copy.data;
        dense.strides = copy.strides;
        dense.owner = copy.owner;
        dense.flags = 0;
        return dense;
      });
      view = reshaped(input, shape, arena_);
    }
    const OpdockTensor inferred = described(output);
    view->layout = inferred.layout;
    view->replica_sharding = inferred.replica_sharding;
    view->lod = inferred.lod;
    view->lod_levels = inferred.lod_levels;
    return *view;
  }

  // The caller's memory that the call writes to, sorted by address. Outputs that overlap each other
  // are refused, since no result would be right.
  std::span<Written> find_written() {
    ArenaList<Written> list(arena_);
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      const OutputPlan& output = plan_.outputs[i];
      Extent written;
      if (output.is_given || output.destination == Destination::input) {
        written = output.extent.at(callers_tensor(i).data);
      } else if (output.destination == Destination::view && plan_.runs_kernel) {
        written = extent(results_[i]);
      }
      if (written.begin < written.end) list.push_back({written, i});
    }
    const std::span<Written> written = list.items();
    std::ranges::sort(written, {}, [](const Written& w) { return w.extent.begin; });
    for (size_t i = 1; i < written.size(); ++i) {
      require(!written[i - 1].extent.overlaps(written[i].extent), "the outputs ",
              output_name(written[i - 1].index), " and ", output_name(written[i].index),
              " overlap in memory");
    }
    return written;
  }

  // Whether the kernel would write over an input that it has yet to read.
  bool is_overwritten(size_t index, std::span<const Written> written) const {
    const OpdockTensor& input = inputs_[index];
    const Extent read = extent(input);
    auto next = std::ranges::upper_bound(written, read.begin, {},
                                         [](const Written& w) { return w.extent.end; });
    for (; next != written.end() && next->extent.overlaps(read); ++next) {
      const OutputPlan& output = plan_.outputs[next->index];
      const bool coincides = (output.may_coincide || output.destination == Destination::view) &&
                             output.alias == static_cast<int>(index) &&
                             results_[next->index].data == input.data;
      if (!coincides && output.staging.copy_cause == nullptr && !output.is_pending) return true;
    }
    return false;
  }

  OpdockTensor arranged(const OpdockTensor& tensor, const Staging& staging) {
    return staging.arrange(tensor, arena_);
  }

  // A kernel must see only 0 and 1 in a bool, and Pillow's masks, for one, hold 255. Reading a
  // device's memory would mean waiting for the device, so a tensor there is always converted.
  static bool needs_canonical_bools(const OpdockTensor& input) {
    return DType(input.dtype).is_bool() &&
           !(Device(input.device).is_cpu() && has_canonical_bools(input));
  }

  // Converting these to bool gives 0 or 1, where a copy of bools may keep the bytes.
  static OpdockTensor as_bytes(OpdockTensor bools) {
    bools.dtype = dtype_of<uint8_t>();
    return bools;
  }

  // Whether the kernel gets this input as an output too: in place, or as a view.
  bool is_also_output(size_t index) const {
    return std::ranges::any_of(plan_.outputs, [&](const OutputPlan& output) {
      return output.alias == static_cast<int>(index) &&
             (output.destination == Destination::input || output.destination == Destination::view);
    });
  }

  void stage_input(size_t index, std::span<const Written> written) {
    const Staging& staging = plan_.inputs[index].staging;
    if (staging.param == nullptr) return;
    const OpdockTensor& input = inputs_[index];
    OpdockTensor& staged = staged_inputs_[index] = arranged(input, staging);
    if (!definition_.args[plan_.inputs[index].position.index].needs_data) {
      if (staging.copy_cause == nullptr) return;
      staged.data = nullptr;
      staged.dtype = staging.dtype;
      staged.device = staging.device;
      return;
    }
    const char* cause = staging.copy_cause;
    if (cause == nullptr && is_overwritten(index, written)) cause = "overlaps an output";
    const bool converts_bytes = needs_canonical_bools(input);
    if (cause == nullptr && converts_bytes) {
      if (is_also_output(index)) return transfer(context_, input, as_bytes(input));
      cause = "may hold bool bytes above 1";
    }
    if (cause == nullptr) return;
    if (staging.copy_cause == nullptr && plan_.kernel->predicate) {
      // The plan did not foresee this copy, and the predicate has accepted the strides as they are.
      staged = observe_copy(input_name(index), cause, [&] {
        return copy_with_strides(context_, converts_bytes ? as_bytes(staged) : staged,
                                 staged.dtype);
      });
      return;
    }
    staged = copy_input(index, staging.stays_small() ? input : staged, cause, converts_bytes);
    if (staging.stays_small()) staged = arranged(staged, staging);
  }

  // A row-major copy in the kernel's dtype and on its device.
  OpdockTensor copy_input(size_t index, OpdockTensor source, const char* cause,
                          bool converts_bytes) {
    const Staging& staging = plan_.inputs[index].staging;
    const bool is_expanded = staging.broadcast && !staging.stays_small();
    if (TensorView(&source).is_constant() && staging.device.is_cpu() && !is_expanded &&
        !converts_bytes && !is_also_output(index)) {
      const auto fill = [&](const OpdockTensor& copy) {
        observe_copy(input_name(index), cause, [&] {
          transfer(context_, copy, source);
          return copy;
        });
      };
      if (const OpdockTensor* kept =
              converted_constant(context_, source, staging.dtype, std::cref(fill))) {
        OpdockTensor copy = *kept;
        copy.replica_sharding = source.replica_sharding;
        return copy;
      }
    }
    return observe_copy(input_name(index), cause, [&] {
      if (converts_bytes) {
        source = converted(context_, as_bytes(source), source.dtype, source.device);
        if (staging.dtype == source.dtype && staging.device == source.device) return source;
      }
      return converted(context_, source, staging.dtype, staging.device);
    });
  }

  bool sums_itself(const Staging& staging) const {
    return staging.broadcast && staging.param->has(OPDOCK_PARAM_SUMMED) &&
           byte_size(staging.broadcast->shape, staging.dtype) > 0;
  }

  void stage_output(size_t index) {
    const OutputPlan& output = plan_.outputs[index];
    const Staging& staging = output.staging;
    OpdockTensor& staged = staged_outputs_[index];
    if (output.destination == Destination::none) return;
    if (output.is_pending) {
      staged = described(output);
      staged.strides = staged.shape;
      staged.dtype = staging.dtype;
      staged.device = staging.device;
    } else if (staging.copy_cause == nullptr && output.destination != Destination::scratch) {
      staged = arranged(results_[index], staging);
    } else if (output.destination == Destination::input ||
               output.destination == Destination::view) {
      staged = copy_of_input(index);
    } else {
      const OpdockTensor own = described(output);
      const bool stays_small = sums_itself(staging);
      staged = stays_small ? own : arranged(own, staging);
      const OpdockTensor memory =
          context_.temporary(shape_of(staged), staging.dtype, staging.device);
      staged.data = memory.data;
      staged.dtype = memory.dtype;
      staged.device = memory.device;
      staged.strides = memory.strides;
      if (stays_small) staged = arranged(staged, staging);
    }
  }

  // For an output that is in place or a view: the copy that the kernel gets of its input.
  OpdockTensor copy_of_input(size_t index) {
    const OutputPlan& output = plan_.outputs[index];
    const Staging& staging = output.staging;
    const OpdockTensor result = arranged(results_[index], staging);
    const OpdockTensor& partner = staged_inputs_[output.alias];
    if (partner.data == nullptr || staging.dtype != partner.dtype ||
        staging.device != partner.device) {
      return converted(context_, result, staging.dtype, staging.device);
    }
    return output.destination == Destination::input ? partner
                                                    : *reshaped(partner, shape_of(result), arena_);
  }

  void call_kernel() {
    const Values args = arena_.copy(args_.data(), args_.size());
    for (size_t i = 0; i < args.size(); ++i) {
      if (definition_.args[i].slot != no_index) args[i] = copy_value(args[i], arena_);
    }
    for (size_t i = 0; i < inputs_.size(); ++i) {
      plan_.inputs[i].position.in(args) = tensor_value(&staged_inputs_[i]);
    }
    const Values outputs = arena_.make_array<OpdockValue>(outputs_.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const int size = plan_.list_sizes[i];
      if (size >= 0) outputs[i] = list_value(arena_.make_array<OpdockValue>(size));
    }
    for (size_t i = 0; i < results_.size(); ++i) {
      const OutputPlan& output = plan_.outputs[i];
      if (output.destination != Destination::none)
        output.position.in(outputs) = tensor_value(&staged_outputs_[i]);
    }
    context_.staged_call = this;
    run_kernel(plan_, plan_.kernel->binding.arrange(args, arena_), outputs, context_);
  }

  // Copies what the kernel wrote to the output's destination, if it wrote to a temporary.
  void collect(size_t index) {
    const OutputPlan& output = plan_.outputs[index];
    const Staging& staging = output.staging;
    if (output.destination == Destination::none || output.destination == Destination::scratch)
      return;
    if (output.is_pending) return collect_pending(index);
    if (staging.copy_cause == nullptr) return;

    const OpdockTensor& result = results_[index];
    const OpdockTensor& staged = staged_outputs_[index];
    observe_copy(output_name(index), staging.copy_cause, [&] {
      if (sums_itself(staging)) {
        OpdockTensor small = describe_dense(shape_of(result), staged.dtype, staged.device, arena_);
        small.data = staged.data;
        transfer(context_, result, small);
      } else if (staging.broadcast) {
        sum_into(context_, result, staged, *staging.broadcast, staging.layout);
      } else {
        transfer(context_, arranged(result, staging), staged);
      }
      return result;
    });
  }

  void collect_pending(size_t index) {
    const OutputPlan& output = plan_.outputs[index];
    const OpdockTensor& made = results_[index] = staged_outputs_[index];
    const OpdockTensor& wanted = output.description;
    if (staged_outputs_[index].owner == nullptr) {
      fail(ErrorCode::bad_plugin, "the kernel did not allocate ", output_name(index));
    }
    if (output.is_given ||
        (Device(made.device) == wanted.device && DType(made.dtype) == wanted.dtype)) {
      return;
    }
    results_[index] =
        observe_copy(output_name(index), "made on another device or in another dtype", [&] {
          OpdockTensor description = made;
          description.device = wanted.device;
          description.dtype = wanted.dtype;
          const OpdockTensor& result = context_.keep(context_.allocate(description));
          transfer(context_, result, made);
          if (made.kind == OPDOCK_KIND_SELECTED_ROWS) transfer_rows(context_, result, made);
          return result;
        });
  }

  // A view, or an output that the kernel allocated, is copied to a tensor that the caller gave.
  void fill_given(size_t index) {
    const OutputPlan& output = plan_.outputs[index];
    if (!output.is_given || (!output.is_pending && output.destination != Destination::view)) return;
    const OpdockTensor given = callers_tensor(index);
    require(shape_of(given) == shape_of(results_[index]), "the output ", output_name(index),
            " has shape ", shape_of(results_[index]), ", but the given tensor has shape ",
            shape_of(given));
    transfer(context_, given, results_[index]);
    note_write(given);
  }

  // Such a view is made read-only, since a write to it would never reach the caller's input. The
  // results of backward ops stay writable, because engines add other gradients to them.
  bool is_view_of_copy(const OutputPlan& output) const {
    if (output.destination != Destination::view || definition_.is_backward) return false;
    const OpdockTensor& given = *plan_.inputs[output.alias].position.in(args_).as.tensor;
    return inputs_[output.alias].data != without_offset(given).data;
  }

  void hand_over() {
    OutputDraft draft(outputs_, arena_);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (plan_.list_sizes[i] >= 0) draft.make_list(i, plan_.list_sizes[i]);
    }
    for (size_t i = 0; i < results_.size(); ++i) {
      const OutputPlan& output = plan_.outputs[i];
      if (output.destination == Destination::none || !draft.is_open(output.position)) continue;
      if (output.destination == Destination::input) {
        draft.at(output.position) =
            tensor_value(plan_.inputs[output.alias].position.in(args_).as.tensor);
      } else {
        OpdockTensor& result = record_of(results_[i])->tensor;
        if (is_view_of_copy(output)) result.flags |= OPDOCK_TENSOR_READ_ONLY;
        retain(&result);
        draft.at(output.position) = owned_value(TensorRef(&result));
      }
    }
    draft.hand_over(outputs_);
  }

  const Plan& plan_;
  const OpDefinition& definition_;
  Args args_;
  Values outputs_;
  CallContext& context_;
  Arena& arena_;
  // In the plan's order. The first two are the tensors as the caller knows them, and the staged
  // ones are what the kernel gets.
  std::span<OpdockTensor> inputs_;
  std::span<OpdockTensor> results_;
  std::span<OpdockTensor> staged_inputs_;
  std::span<OpdockTensor> staged_outputs_;
};

namespace {

std::string describe_kernel(const Plan& plan) {
  return plan.kernel != nullptr ? kernel_name(*plan.kernel) : "view";
}

}  // namespace

Args without_skips(Args outputs, Arena& arena) {
  const Values staged = arena.copy(outputs.data(), outputs.size());
  for (OpdockValue& value : staged) {
    if (value.type == OPDOCK_VALUE_SKIP) value = {};
  }
  return staged;
}

void execute_staged(const Plan& plan, Args args, Values outputs, CallContext& context) {
  VLOG(3) << "calling " << plan.op->definition().name << ": " << describe_kernel(plan);
  StagedCall(plan, args, outputs, context).run();
}

void allocate_pending_output(CallContext& context, const OpdockTensor* output, Shape shape) {
  require(context.staged_call != nullptr, "only a pending output can be allocated");
  context.staged_call->allocate_pending(output, shape);
}

void execute_observed(const Plan& plan, Args args, Values outputs, CallContext& context) {
  const std::string& name = plan.op->definition().name;
  Observers& observers = context.runtime().observers();
  const int64_t start = now_ns();
  for (const PassedOver& passed : plan.passed_over) {
    observers.tell(
        {Event::Kind::passed_over, name, explain(passed), plan.dtype, plan.device, start});
  }
  if (plan.environment.device != plan.device) {
    observers.tell(
        {Event::Kind::fallback, name, fallback_cause(plan), plan.dtype, plan.device, start});
  }
  execute_unobserved(plan, args, outputs, context);
  const int64_t duration = now_ns() - start;
  observers.tell({Event::Kind::call, name, describe_kernel(plan), plan.dtype,
                  plan.environment.device, start, duration, 0,
                  plan.kernel != nullptr ? plan.kernel->plugin : plan.op->plugin});
}

}  // namespace opdock::core
