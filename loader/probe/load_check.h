// Loads a plugin file, runs its entry and unloads it, all in this process, which may crash or hang.
#pragma once

#include <functional>

#include "loader/cache/cache.h"
#include "loader/cache/report.h"
#include "loader/probe/client.h"

namespace opdock::loader {

// Called before each risky step, with the report that applies if the process dies in that step. The
// report's cause only names the phase, as in "while it was being loaded". The parent process adds
// how the child died.
using Checkpoint = std::function<void(const Report&)>;

// Call this at most once in a process, and then end the process with _exit.
Report check_load(const ProbeRequest& request, const Cache& cache, const Checkpoint& checkpoint);

}  // namespace opdock::loader
