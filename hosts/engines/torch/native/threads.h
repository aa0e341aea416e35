// Torch's threads as the pool of a call. Two pools that both spin would halve each other's speed.
#pragma once

#include <opdock/c_api.h>

#include <optional>

namespace opdock::torch {

// Call it once, before the first pool is asked for.
void watch_for_forks();

// None if the call is to use opdock's own pool: OpenMP hangs in a forked child.
std::optional<OpdockThreadPool> thread_pool();

}  // namespace opdock::torch
