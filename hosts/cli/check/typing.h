// Gives a call the dtypes and tensor kinds that lead to one kernel.
#pragma once

#include <optional>
#include <vector>

#include "hosts/cli/check/runner.h"

namespace opdock::checker {

struct Typing {
  const Kernel* kernel;  // null if the op has none
  DType dtype;           // for the tensors that the kernel leaves open
};

// One for each way in which the op must be called to reach the kernels under check, its backward
// ops' included. float32 comes first.
std::vector<Typing> list_typings(Runner& runner, const Subject& subject);

// Nothing if the op refuses the call, or would not choose such a kernel for it.
std::optional<Call> retyped(Runner& runner, const Subject& subject, Call call,
                            const Typing& typing);

}  // namespace opdock::checker
