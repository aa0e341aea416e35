#include "core/call/pending_outputs.h"

#include <functional>

namespace opdock::core {

void PendingOutputs::allocate(CallContext& context, const OpdockTensor* output, Shape shape) {
  const bool is_shown = std::greater_equal()(output, shown_.data()) &&
                        std::less()(output, shown_.data() + shown_.size());
  const size_t index = is_shown ? output - shown_.data() : 0;
  require(is_shown && plan_.outputs[index].is_pending, "only a pending output can be allocated");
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
      describe_dense(shape, plan.staging.dtype, plan.staging.device, context.arena());
  description.kind = output->kind;
  description.layout = output->layout;
  description.lod = output->lod;
  description.lod_levels = output->lod_levels;
  description.height = output->height;
  shown_[index] = context.keep(context.allocate(description));
}

}  // namespace opdock::core
