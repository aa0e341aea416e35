// Relates a lock to a runtime's files: makes one from them, and holds them to one.
#pragma once

#include <span>
#include <string>

#include "loader/search/lock_file.h"
#include "loader/search/ranking.h"

namespace opdock::loader {

// A lock on the plugins that are serving, which is to be kept in `directory`. That may be empty.
Lock make_lock(std::span<const Candidate> candidates, const Settings& settings,
               const std::string& directory);

// Returns a problem if the plugin would get a library through $ORIGIN that is not in the lock, or
// that has changed. It runs no code, so it can come before the probe.
Problem check_own_libraries(const std::string& plugin, const Lock& lock);

// Throws unless every listed plugin can be used. No other plugin file is ever rejected under a
// lock.
void require_all_locked(std::span<const Candidate> candidates, const std::string& lock_file);

}  // namespace opdock::loader
