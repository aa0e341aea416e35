// The outputs that a kernel allocates itself.
#pragma once

#include <span>

#include "core/call/call_context.h"
#include "core/call/plan.h"

namespace opdock::core {

class PendingOutputs {
 public:
  // `shown` is what the kernel gets for each of the plan's outputs.
  PendingOutputs(const Plan& plan, std::span<OpdockTensor> shown) : plan_(plan), shown_(shown) {}

  // Fills in `output`, one of `shown`, with a tensor that the context keeps.
  void allocate(CallContext& context, const OpdockTensor* output, Shape shape);

 private:
  const Plan& plan_;
  std::span<OpdockTensor> shown_;
};

}  // namespace opdock::core
