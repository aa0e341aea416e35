// What the host, the environment and the configuration file ask of the loader.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "loader/cache/cache.h"
#include "loader/probe/update_reports.h"
#include "loader/search/lock_file.h"

namespace opdock::loader {

// A place where plugins come from.
struct Source {
  std::string path;    // absolute
  std::string origin;  // who named it: "OPDOCK_PLUGIN_PATH"
  bool is_file = false;
  bool is_trusted = false;   // its permissions are not checked
  bool is_explicit = false;  // it was given to `load`
  bool is_optional = false;  // nobody has named it, so it need not exist

  bool is_from_lock() const { return is_file && !is_explicit; }
  // The configuration's `disabled` does not apply to such a file.
  bool is_explicit_file() const { return is_file && is_explicit; }
  bool operator==(const Source&) const = default;
};

struct Settings {
  std::vector<Source> sources;  // first wins
  bool is_isolated = false;
  int threads = 0;  // 0 for the default

  std::string config_file;                      // may not exist; empty if none is to be read
  std::set<std::string, std::less<>> disabled;  // names of plugins or files
  std::map<std::string, int> priorities;        // by plugin name
  TrustedGroup trusted_group;

  std::string lock_file;           // empty for none
  Lock lock;                       // as it was at the last reload
  std::set<std::string> unloaded;  // paths that stay out of use until a `load` names them

  bool retries_rejections = false;  // at start-up, probe again the files that the cache rejects
  ProbeSettings probe;
  CacheSettings cache;

  bool is_locked() const { return !lock_file.empty(); }
};

// The sources are the host's directories and then, unless `isolated`, those of the environment, the
// configuration file, the user and the installation. OPDOCK_NUM_THREADS and OPDOCK_LOCK override
// the configuration file, and the host's `lock` overrides both unless it is null.
Settings read_settings(std::span<const char* const> host_directories, bool isolated,
                       const char* lock);

// Reads the lock again, and makes its plugins the first sources after the explicit ones. An
// isolated runtime gets only the plugins that are in its own directories.
void follow_lock_file(Settings& settings);

// A path within the installation's lib/, where libopdock.so is.
std::filesystem::path installed_path(const char* relative);

// Resolves a path against the current working directory. Symbolic links are not followed, because
// they may point elsewhere by the next reload.
std::string absolute_path(const std::string& path);

}  // namespace opdock::loader
