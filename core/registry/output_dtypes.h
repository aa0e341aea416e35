// Finds kernels that write another dtype than their op gives an output, and words the fix.
#pragma once

#include <optional>
#include <string>

#include "core/registry/manifest.h"
#include "core/registry/signature.h"

namespace opdock::core {

// Whether the output simply has the call's data type, as nothing in the op gives it another.
bool has_data_type(const OpDefinition& op, size_t output);

// How to give the output the dtype that a kernel writes.
std::string advise_out_dtype(const OpDefinition& op, size_t output, DType written);

// If it is certain that no call can reach the kernel for want of `out_dtype`: why, and the fix.
std::optional<std::string> find_missing_out_dtype(const KernelManifest& kernel,
                                                  const Binding& binding, const OpDefinition& op);

}  // namespace opdock::core
