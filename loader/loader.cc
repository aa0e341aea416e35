#include "loader/loader.h"

#include <algorithm>
#include <boost/dll/shared_library.hpp>

#include "core/threads/fork_safety.h"

namespace opdock::loader {
namespace {

namespace fs = std::filesystem;

std::shared_ptr<const core::Plugin> adopt(const core::OpenLibrary& library, std::string file) {
  return std::make_shared<core::Plugin>(core::run_entry(library.entry).manifest, std::move(file),
                                        [library] { return library; });
}

std::shared_ptr<const core::Plugin> open_file(const fs::path& file) try {
  const auto library =
      std::make_shared<boost::dll::shared_library>(file, boost::dll::load_mode::rtld_now);
  return adopt({&library->get<decltype(opdock_plugin_init)>("opdock_plugin_init"), library}, file);
} catch (const std::exception& error) {
  fail(ErrorCode::bad_plugin, file.native(), ": ", error.what());
}

std::vector<fs::path> list_files(const fs::path& path) {
  if (fs::is_regular_file(path)) return {path};
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, ignored)) {
    if (entry.path().extension() == ".so") files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace

Loader::Loader(core::Runtime& runtime, Settings settings)
    : runtime_(runtime), settings_(std::move(settings)) {
  reload();
}

void Loader::load(const fs::path& path) {
  const std::scoped_lock lock(core::loading_mutex());
  if (!fs::exists(path)) fail(ErrorCode::not_found, path.native(), ": no such file or directory");
  for (const fs::path& file : list_files(fs::absolute(path))) files_[file] = open_file(file);
  settings_.directories.insert(settings_.directories.begin(), fs::absolute(path));
  publish();
}

void Loader::load(OpdockPluginEntry entry) {
  const std::scoped_lock lock(core::loading_mutex());
  linked_.push_back(adopt({entry, nullptr}, "the program"));
  publish();
}

void Loader::reload() {
  const std::scoped_lock lock(core::loading_mutex());
  const size_t known = files_.size();
  for (const fs::path& directory : settings_.directories) {
    for (const fs::path& file : list_files(directory)) {
      const auto [found, is_new] = files_.try_emplace(file);
      try {
        if (is_new) found->second = open_file(file);
      } catch (const Error& error) {
        runtime_.warn_once(error.what());
      }
    }
  }
  if (files_.size() != known) publish();
}

std::vector<fs::path> Loader::directories() const {
  const std::scoped_lock lock(core::loading_mutex());
  return settings_.directories;
}

void Loader::publish() {
  std::vector<core::RankedPlugin> plugins;
  for (const auto& plugin : linked_) plugins.push_back({plugin});
  for (const fs::path& directory : settings_.directories) {
    for (const fs::path& file : list_files(directory)) {
      if (files_[file]) plugins.push_back({files_[file]});
    }
  }
  runtime_.registry().publish(std::make_shared<core::Snapshot>(std::move(plugins)));
}

}  // namespace opdock::loader
