#include "loader/search/settings.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <functional>

#include "loader/base/permissions.h"
#include "loader/base/words.h"
#include "loader/search/config_file.h"

namespace opdock::loader {
namespace {

namespace fs = std::filesystem;

fs::path find_own_file() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&find_own_file), &self);
  std::error_code error;
  return fs::canonical(self.dli_fname, error);
}

// PREFIX/lib/libopdock.so. It is resolved when the library loads, because the linker's name for it
// may be relative to a working directory that changes later. It is never destroyed, because the
// host's threads may outlive main().
const fs::path& own_file = *new fs::path(find_own_file());

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

// Our folder in one of the user's base directories, or "" if there is none.
std::string user_directory(const char* name, const char* in_home) {
  if (const std::string base = variable(name); base.starts_with('/')) {
    return absolute_path(base + "/opdock");
  }
  const std::string home = variable("HOME");
  return home.starts_with('/') ? absolute_path(text(home, '/', in_home, "/opdock")) : "";
}

void read_configuration(Settings& settings) {
  if (const std::string named = variable("OPDOCK_CONFIG"); !named.empty()) {
    settings.config_file = absolute_path(named);
  } else if (const std::string base = user_directory("XDG_CONFIG_HOME", ".config"); !base.empty()) {
    settings.config_file = base + "/config.ini";
    if (stamp_of(settings.config_file) == Stamp{}) return;
  } else {
    return;
  }
  read_config_file(settings);
}

Source installation_directory() {
  // If other users can replace libopdock.so, refusing their plugins would protect nobody.
  struct stat status;
  const bool is_shared = stat(own_file.c_str(), &status) == 0 && check_writers(own_file, status);
  return {.path = installed_path("opdock/plugins"),
          .origin = "the installation",
          .is_trusted = is_shared,
          .is_optional = true};
}

}  // namespace

fs::path installed_path(const char* relative) { return own_file.parent_path() / relative; }

std::string absolute_path(const std::string& path) {
  require(!path.empty(), "a plugin's path is empty");
  fs::path result;
  for (const fs::path& part : fs::absolute(path)) {
    if (!part.empty() && part != ".") result /= part;
  }
  return result;
}

Settings read_settings(std::span<const char* const> host_directories, bool isolated,
                       const char* lock) {
  Settings settings;
  settings.is_isolated = isolated;
  settings.probe.program = own_file.parent_path().parent_path() / "libexec/opdock/opdock-probe";
  settings.cache.directory = user_directory("XDG_CACHE_HOME", ".cache");
  std::vector<Source>& sources = settings.sources;
  for (const char* directory : host_directories) {
    require(directory != nullptr, "a plugin directory is null");
    sources.push_back({absolute_path(directory), "the host"});
  }
  if (!isolated) {
    for (const std::string& directory : split(variable("OPDOCK_PLUGIN_PATH"), ":")) {
      sources.push_back({absolute_path(directory), "OPDOCK_PLUGIN_PATH"});
    }
    read_configuration(settings);
    if (const std::string data = user_directory("XDG_DATA_HOME", ".local/share"); !data.empty()) {
      sources.push_back(
          {.path = data + "/plugins", .origin = "XDG_DATA_HOME", .is_optional = true});
    }
    sources.push_back(installation_directory());
  }
  if (const std::string threads = variable("OPDOCK_NUM_THREADS"); !threads.empty()) {
    settings.threads = parse_thread_count("OPDOCK_NUM_THREADS", threads);
  }
  if (lock != nullptr) {
    settings.lock_file = *lock != '\0' ? absolute_path(lock) : "";
  } else if (const std::string named = variable("OPDOCK_LOCK"); !named.empty()) {
    settings.lock_file = absolute_path(named);
  }
  return settings;
}

void follow_lock_file(Settings& settings) {
  settings.lock = read_lock_file(settings.lock_file, settings.trusted_group);
  std::vector<Source>& sources = settings.sources;
  std::erase_if(sources, std::mem_fn(&Source::is_from_lock));
  std::vector<Source> locked;
  for (const LockedFile& file : settings.lock.plugins) {
    const Stamp directory = stamp_of(std::string(directory_name(file.path)));
    const auto holder = std::ranges::find(sources, directory.identity(), [](const Source& source) {
      return stamp_of(source.path).identity();
    });
    if (holder == sources.end() && settings.is_isolated) continue;
    locked.push_back({file.path, "the lock", true, holder != sources.end() && holder->is_trusted});
  }
  sources.insert(std::ranges::find(sources, false, &Source::is_explicit), locked.begin(),
                 locked.end());
}

}  // namespace opdock::loader
