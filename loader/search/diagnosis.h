// Explains the loader's decisions, for `opdock doctor` and for warnings.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "loader/search/ranking.h"

namespace opdock::loader {

inline constexpr const char* thread_destructor_note =
    "it has thread_local objects with destructors, which keep each replaced version in memory "
    "until the threads that called it have ended";

// "PATH: cause; remedy"
std::string describe_rejection(const FileStatus& file);

// A plugin directory may hold a library that one of its plugins needs. This changes the status of
// such a file from rejected to library.
void mark_libraries(std::span<Candidate> candidates);

// The status of the configuration file, of the cache, of the lock, and of each candidate.
// `snapshot` is the registry's current one.
std::vector<FileStatus> diagnose(std::span<const Candidate> candidates,
                                 const core::Snapshot& snapshot, const Settings& settings);

}  // namespace opdock::loader
