// Lists the files that may be plugins, without opening any.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "loader/search/file_status.h"
#include "loader/search/settings.h"

namespace opdock::loader {

struct FoundFile {
  FileKind kind = FileKind::plugin;
  std::string path;
  size_t source = 0;  // an index into Settings::sources
  Stamp stamp;
  // in_use means that the file goes on to be probed and ranked; any other status is final. A file
  // that is reached by a second path is shadowed.
  Status status = Status::in_use;
  Problem problem;
  std::string sha256;  // from the lock, or empty

  bool operator==(const FoundFile&) const = default;
};

// The result is in the order of settings.sources. A directory is followed by its files, by name.
std::vector<FoundFile> discover(const Settings& settings);

// The problem to show for a plugin that the configuration file disables.
Problem disabled_by(const Settings& settings);

}  // namespace opdock::loader
