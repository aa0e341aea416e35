// What a probe has found out about one version of a file. The probe sends it to the host as JSON,
// and the cache stores the same text. Add any new field to the lists in report.cc.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/registry/manifest.h"
#include "loader/base/file.h"
#include "loader/base/problem.h"

namespace opdock::loader {

enum class Verdict {
  accepted,
  no_entry,          // a valid library, but not a plugin
  rejected,          // for as long as the file and the report's libraries stay as they are
  rejected_for_now,  // the cause may go away with no change to any file, as lack of memory does
  timed_out,
};

// A file that the verdict depends on: a library that was loaded, or a place where one was missing.
struct Library {
  std::string path;
  Stamp stamp;
  bool is_bundled = false;  // found through the plugin's own search path

  bool operator==(const Library&) const = default;
};

struct Report {
  Verdict verdict = Verdict::rejected_for_now;
  Problem problem;

  Stamp stamp;
  // The digest of the file, if it was probed so soon after a write that its stamp alone can't
  // reveal another write (see is_settled). Otherwise empty.
  std::string unsettled_digest;
  std::string sha256;  // of the file
  std::string copy_digest;
  std::vector<Library> libraries;

  core::Manifest manifest;
  std::string output;  // the start of what the plugin printed
  bool starts_threads = false;
  bool has_thread_destructors = false;

  // Only for timed_out: the time limit, and when it was reached, in seconds since 1970.
  int64_t limit_ms = 0;
  int64_t time = 0;
};

// One line, with its newline: {"digest":"...","report":{...}}
std::string to_json(const Report& report);
// Returns nothing if the text is damaged or is in the format of another release.
std::optional<Report> from_json(std::string_view line);

bool libraries_are_unchanged(const Report& report);

}  // namespace opdock::loader
