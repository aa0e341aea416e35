#include "core/mapping/foreign_call.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/call/call.h"
#include "core/call/infer_call.h"
#include "core/call/outputs.h"
#include "core/mapping/foreign_arguments.h"
#include "core/schema/unknown_value.h"
#include "core/tensor/meta_tensor.h"
#include "core/tensor/tensor.h"

namespace opdock::core {
namespace {

// The variables that take one of the op's outputs.
class Target {
 public:
  Target(const ForeignOp& foreign, const Output& output, const OpdockArgumentSource& source,
         Arena& arena)
      : foreign_(foreign), source_(source), variables_(foreign.outputs(source, arena)) {
    if (std::ranges::count(variables_, nullptr) == std::ssize(variables_)) variables_ = {};
    is_array_ = variables_.size() == 1 &&
                foreign.array_size(foreign.user, variables_[0]) != OPDOCK_NOT_ARRAY;
    if (output.is_list || (variables_.size() <= 1 && !is_array_)) return;
    fail(ErrorCode::invalid_argument, describe(source), " has ",
         is_array_ ? "a tensor array" : text(variables_.size(), " variables"), ", but ",
         output.name, " is one tensor");
  }

  bool is_wanted() const { return !variables_.empty(); }
  bool is_array() const { return is_array_; }
  std::span<OpdockVariable*> variables() const { return variables_; }

  // Calls store(variable, item) for each item of the output that is there and has a variable.
  template <class Store>
  void fill(const OpdockValue& output, const Store& store) const {
    if (!is_wanted() || output.type == OPDOCK_VALUE_NONE) return;
    const Args all = items(output);
    require(is_array_ || all.size() == variables_.size(), describe(source_), " has ",
            variables_.size(), " variables, but the op gives ", all.size(), " tensors");
    with_subject(
        [&] { return describe(source_); },
        [&] {
          const bool is_open = is_unknown(output);
          if (is_array_) {
            check(foreign_.resize_array(foreign_.user, variables_[0],
                                        is_open ? int64_t{OPDOCK_ARRAY_UNKNOWN} : std::ssize(all)));
          }
          for (size_t i = 0; i < all.size(); ++i) {
            OpdockVariable* variable = is_array_ && !is_open
                                           ? foreign_.array_item(foreign_.user, variables_[0], i)
                                           : variables_[i];
            if (variable != nullptr) store(variable, all[i]);
          }
        });
  }

 private:
  const ForeignOp& foreign_;
  OpdockArgumentSource source_;
  std::span<OpdockVariable*> variables_;
  bool is_array_;
};

std::span<Target*> find_targets(const OpDefinition& op, const OpdockKernelSignature& signature,
                                const ForeignOp& foreign, Arena& arena) {
  const std::span<Target*> targets = arena.make_array<Target*>(op.outputs.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    const auto source =
        i < signature.outputs.size ? signature.outputs.data[i] : OpdockArgumentSource{};
    targets[i] = &arena.make<Target>(foreign, op.schema.outputs[i], source, arena);
  }
  return targets;
}

// An output as opdock_op_call takes it. The items of an array are always allocated.
OpdockValue destinations(const ForeignOp& foreign, const Target& target, bool is_list,
                         Arena& arena) {
  if (!target.is_wanted()) return Value::skip();
  if (target.is_array()) return {};
  const Values values = arena.make_array<OpdockValue>(target.variables().size());
  for (size_t i = 0; i < values.size(); ++i) {
    OpdockVariable* variable = target.variables()[i];
    const OpdockTensor* tensor = nullptr;
    if (variable != nullptr) check(foreign.get_destination(foreign.user, variable, &tensor));
    values[i] = variable != nullptr ? tensor_value(tensor) : Value::skip();
  }
  return is_list ? list_value(values) : values[0];
}

// An in-place output is an input, which the host may replace while it is told of other outputs. So
// it gets a reference of its own, as the outputs that were allocated have.
void hold_in_place(OpdockValue& output, const OpdockValue& given) {
  if (output.type == OPDOCK_VALUE_LIST) {
    for (size_t i = 0; i < items(output).size(); ++i) {
      hold_in_place(items(output)[i], given.type == OPDOCK_VALUE_LIST ? items(given)[i] : given);
    }
  } else if (output.type == OPDOCK_VALUE_TENSOR && given.type == OPDOCK_VALUE_NONE &&
             (output.flags & OPDOCK_VALUE_OWNED) == 0) {
    if (is_opaque(*output.as.tensor)) {
      output.as.tensor = &record_of(*output.as.tensor)->tensor;
      retain(output.as.tensor);
    } else {
      output.as.tensor = wrap_tensor(*output.as.tensor).release();
    }
    output.flags = OPDOCK_VALUE_OWNED;
  }
}

}  // namespace

void infer_foreign(const OpdockOp& handle, const OpdockKernelSignature& signature,
                   const ForeignOp& foreign, const Symbols& symbols) try {
  Workspace& workspace = Workspace::of_this_thread();
  Arena& arena = workspace.scratch;
  const EpochGuard guard(workspace.reader);
  const ArenaScope scope(arena);
  const Op& op = resolve(handle);
  const ForeignArguments args(op.definition(), signature, foreign, OPDOCK_VALUE_META, arena);
  const std::span<Target*> targets = find_targets(op.definition(), signature, foreign, arena);

  const std::span<size_t> sizes = arena.make_array<size_t>(targets.size());
  std::ranges::transform(targets, sizes.begin(), [](Target* t) { return t->variables().size(); });
  InferContext context(arena, symbols);
  context.list_sizes = sizes;
  const Values outputs = infer(op, args.values(), context);

  for (size_t i = 0; i < outputs.size(); ++i) {
    targets[i]->fill(outputs[i], [&](OpdockVariable* variable, const OpdockValue& item) {
      const MetaTensor& meta = meta_of(item);
      if (meta.is_absent()) return;
      const bool has_lod = meta.lod_source != nullptr;
      OpdockVariable* source = has_lod ? ForeignArguments::variable_of(*meta.lod_source) : variable;
      check(foreign.set_meta(foreign.user, variable, &meta));
      check(foreign.share_lod(foreign.user, variable, source, has_lod ? meta.lod_levels : 0));
    });
  }
} catch (...) {
  rethrow_about(foreign.name());
}

void call_foreign(const OpdockOp& handle, const OpdockKernelSignature& signature,
                  const ForeignOp& foreign, const CallOptions& options) try {
  Arena& arena = Workspace::of_this_thread().scratch;
  const ArenaScope scope(arena);
  const OpDefinition& op = handle.definition;
  const ForeignArguments args(op, signature, foreign, OPDOCK_VALUE_TENSOR, arena);
  const std::span<Target*> targets = find_targets(op, signature, foreign, arena);

  const Values given = arena.make_array<OpdockValue>(targets.size());
  for (size_t i = 0; i < given.size(); ++i) {
    given[i] = destinations(foreign, *targets[i], op.schema.outputs[i].is_list, arena);
  }
  const OutputDraft results(given, arena);
  call(handle, args.values(), results.values(), options);

  for (size_t i = 0; i < given.size(); ++i) hold_in_place(results.values()[i], given[i]);
  for (size_t i = 0; i < given.size(); ++i) {
    targets[i]->fill(results.values()[i], [&](OpdockVariable* variable, const OpdockValue& item) {
      if ((item.flags & OPDOCK_VALUE_OWNED) == 0) return;
      check(foreign.set_tensor(foreign.user, variable, item.as.tensor));
    });
  }
} catch (...) {
  rethrow_about(foreign.name());
}

std::pair<const OpdockOp*, int64_t> choose_for_foreign(const OpdockOp& handle,
                                                       const OpdockKernelSignature& signature,
                                                       const ForeignOp& foreign) try {
  Workspace& workspace = Workspace::of_this_thread();
  Arena& arena = workspace.scratch;
  const EpochGuard guard(workspace.reader);
  const ArenaScope scope(arena);
  const Op& op = resolve(handle);
  const ForeignArguments args(op.definition(), signature, foreign, OPDOCK_VALUE_TENSOR, arena);
  const BoundCall bound = bind_call(op, args.values(), arena);
  const Values outputs = arena.make_array<OpdockValue>(op.definition().outputs.size());
  const Kernel* kernel =
      workspace.plans.find_or_make(*bound.op, bound.args, outputs, arena).plan.kernel;
  return {bound.op->handle, kernel != nullptr ? kernel - bound.op->kernels.data() : -1};
} catch (...) {
  rethrow_about(foreign.name());
}

}  // namespace opdock::core
