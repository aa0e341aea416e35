// Decides which plugins are in use, where they conflict. docs/reference/configuration.md states the
// order.
#pragma once

#include <memory>
#include <vector>

#include "core/registry/snapshot.h"
#include "loader/cache/report.h"
#include "loader/search/file_status.h"
#include "loader/search/settings.h"

namespace opdock::loader {

// One build of a plugin that has passed its probe.
struct Build {
  std::shared_ptr<const core::Plugin> plugin;
  std::shared_ptr<const Report> report;  // null for a plugin that is linked into the program

  explicit operator bool() const { return plugin != nullptr; }
};

// A file, or a plugin that is linked into the program.
struct Candidate {
  FileStatus status;
  size_t rank = 0;  // its source's place in the search order; the lowest wins
  Build build;      // empty for a directory, or for a file that is not a usable plugin
  Build fallback;   // the file's older build, if that is serving now
  bool lacks_entry = false;

  bool is_serving() const {
    return build && (status.status == Status::in_use || status.status == Status::outdated);
  }
  // Rejects `build`. If there is a fallback, it becomes the build and the status is outdated.
  void reject(Problem problem);
};

struct Ranking {
  std::vector<Candidate> candidates;
  std::shared_ptr<core::Snapshot> snapshot;  // of the candidates that are serving
};

// Links the winning candidates into a snapshot, and records the outcome in each candidate's status.
// The candidates must be sorted by rank and then by file name.
Ranking link_best(std::vector<Candidate> candidates, const Settings& settings);

}  // namespace opdock::loader
