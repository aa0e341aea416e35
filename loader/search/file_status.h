// What became of each directory and file, as `opdock doctor` shows it.
#pragma once

#include <string>
#include <vector>

#include "loader/base/problem.h"

namespace opdock::loader {

// c_api/runtime.h has the same numbers.
enum class FileKind { plugin, directory, configuration, cache, lock };

enum class Status {
  in_use,
  absent,
  rejected,
  outdated,  // rejected, while an earlier version of it goes on serving
  shadowed,
  disabled,
  library,  // not a plugin, but a library that a plugin needs
};

struct FileStatus {
  FileKind kind = FileKind::plugin;
  Status status = Status::in_use;
  std::string path;
  std::string origin;  // empty for a file that was found in a directory
  Problem problem;
  std::string plugin;  // the plugin's name, if the file has a manifest
  std::string version;
  std::string digest;  // SHA-256 of the build in use; empty for a plugin that is linked in
  bool is_open = false;
  std::vector<std::string> notes;
  // Why the file takes effect only at the next reload, as in "it has changed". Otherwise empty.
  std::string awaits_reload;

  bool is_rejected() const { return status == Status::rejected || status == Status::outdated; }
};

}  // namespace opdock::loader
