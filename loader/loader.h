// Keeps a runtime's plugins in step with the files in its plugin directories.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "core/runtime.h"

namespace opdock::loader {

struct Settings {
  std::vector<std::filesystem::path> directories;  // first wins
  int threads = 0;                                 // 0 if nothing says
};

// The host's directories, then, unless `isolated`, those of the environment, the configuration
// file, the user and the installation. Threads come from OPDOCK_NUM_THREADS, else from that file.
Settings read_settings(std::span<const char* const> host_directories, bool isolated);

class Loader {
 public:
  // Finds the plugins. A bad file is logged and left out.
  Loader(core::Runtime& runtime, Settings settings);

  // A file or a directory, ahead of the others. A bad file is an error.
  void load(const std::filesystem::path& path);
  // A plugin that is linked into the program.
  void load(OpdockPluginEntry entry);
  // Picks up new, changed and removed files.
  void reload();

  // Where it looks, first wins.
  std::vector<std::filesystem::path> directories() const;

 private:
  void publish();

  core::Runtime& runtime_;
  Settings settings_;
  std::vector<std::shared_ptr<const core::Plugin>> linked_;
  std::map<std::filesystem::path, std::shared_ptr<const core::Plugin>> files_;
};

}  // namespace opdock::loader
