// The lock file, which lists the only plugin files that a host may load, each with its SHA-256.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "loader/base/file.h"
#include "loader/base/permissions.h"

namespace opdock::loader {

struct LockedFile {
  std::string path;  // absolute
  std::string sha256;
  // A plugin's name and version are written for people to read, and are never read back.
  std::string name;
  std::string version;
  Stamp stamp;  // from when the file was last hashed, if it has been
};

struct Lock {
  std::vector<LockedFile> plugins;        // first wins
  std::vector<LockedFile> communicators;  // loaded only when a job joins its ranks
  std::vector<LockedFile> libraries;      // that the plugins find through $ORIGIN
};

// Reads a lock, and checks its communicators and libraries. A plugin is checked when it is probed.
// An error names the lock.
Lock read_lock_file(const std::string& path, TrustedGroup group);

// In the text, a path is relative if it lies within the installation or within `directory`, where
// the lock is. A lock can so be moved with its plugins, and used with another copy of opdock.
Lock parse_lock(std::string_view text, const std::string& directory);
std::string format_lock(const Lock& lock, const std::string& directory);

// A file as it is now.
LockedFile lock_file_at(const std::string& path);

}  // namespace opdock::loader
