// Whoever can write to a plugin file or directory can run code as the user who loads it.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "loader/base/problem.h"

namespace opdock::loader {

// A group whose members may write to plugin files, from the configuration file.
using TrustedGroup = std::optional<gid_t>;

// Returns a problem if anybody but the owner and the trusted group can write to the file. Nobody
// can on a read-only mount, whatever its mode says. The remedy is one that this user can carry out.
Problem check_writers(const std::string& path, const struct stat& status, TrustedGroup group = {});

// The same for the directory that holds the file.
Problem check_directory_of(const std::string& path, TrustedGroup group);

// Returns a problem if a file's SHA-256 is not the one in the lock. Without a lock, `locked` is "".
Problem check_locked_digest(const std::string& locked, const std::string& actual);

}  // namespace opdock::loader
