#include <dlfcn.h>

#include <cstdlib>
#include <sstream>

#include "loader/loader.h"

namespace opdock::loader {

Settings read_settings(std::span<const char* const> host_directories, bool isolated) {
  Settings settings{.directories = {host_directories.begin(), host_directories.end()}};
  if (const char* threads = std::getenv("OPDOCK_NUM_THREADS")) settings.threads = std::atoi(threads);
  if (isolated) return settings;
  if (const char* list = std::getenv("OPDOCK_PLUGIN_PATH")) {
    std::istringstream items(list);
    for (std::string item; std::getline(items, item, ':');) {
      if (!item.empty()) settings.directories.emplace_back(item);
    }
  }
  if (const char* data = std::getenv("XDG_DATA_HOME")) {
    settings.directories.push_back(std::filesystem::path(data) / "opdock/plugins");
  }
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&read_settings), &self);
  settings.directories.push_back(std::filesystem::canonical(self.dli_fname).parent_path() /
                                 "opdock/plugins");
  return settings;
}

}  // namespace opdock::loader
