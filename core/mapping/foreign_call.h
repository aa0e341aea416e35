// Infers or runs the call that a signature describes, over the variables of a foreign op.
#pragma once

#include "core/call/call_options.h"
#include "core/infer/infer_context.h"
#include "core/mapping/foreign_op.h"
#include "core/registry/registry.h"

namespace opdock::core {

// `handle` is the op that the signature names. Errors start with the foreign op's name.
void infer_foreign(const OpdockOp& handle, const OpdockKernelSignature& signature,
                   const ForeignOp& foreign, const Symbols& symbols);
void call_foreign(const OpdockOp& handle, const OpdockKernelSignature& signature,
                  const ForeignOp& foreign, const CallOptions& options);

// The op whose kernel that call would run, after any `invoke`, and the kernel's index among its
// kernels. The index is -1 for an op that only makes views.
std::pair<const OpdockOp*, int64_t> choose_for_foreign(const OpdockOp& handle,
                                                       const OpdockKernelSignature& signature,
                                                       const ForeignOp& foreign);

}  // namespace opdock::core
