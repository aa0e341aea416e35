// Keeps a runtime's plugins in step with the files in its plugin directories.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/call/runtime.h"
#include "loader/search/file_table.h"

namespace opdock::loader {

// A Loader opens each plugin at its first use, so it must outlive all calls of its runtime's ops.
// Any thread may call it. No lock is held while it waits for a probe.
class Loader {
 public:
  // What files() gives on each side of a reload, with no other thread's changes between the two.
  struct Reloaded {
    std::vector<FileStatus> before;
    std::vector<FileStatus> after;
  };

  // Finds the plugins. A bad file is logged and left out.
  Loader(core::Runtime& runtime, Settings settings);
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  // Puts a file or a directory first in the search order, and loads it. If it has bad files and no
  // good one, this throws and changes nothing. Files elsewhere are treated as by rescan().
  void load(const std::filesystem::path& path);
  // Loads a plugin that is linked into the program.
  void load(OpdockPluginEntry entry);
  // Picks up new, changed and removed files, and retries files whose rejection may be transient.
  // Under a lock, it throws and changes nothing unless every listed file can be used.
  void reload();
  Reloaded reload_and_list_files();
  // Takes the serving file with that path or plugin name out of use, until a load() names it.
  void unload(const std::string& path_or_name);
  // Adds the new files that displace no running code. If nothing has changed, it only lists the
  // directories.
  void rescan();

  // The plugin directories, in search order.
  std::vector<std::filesystem::path> directories() const;
  // The configuration file, the cache, and then each directory and file in search order.
  std::vector<FileStatus> files() const;
  std::string lock_file() const;  // empty for none
  // The text of a lock on the files in use, for a file in `directory`.
  std::string lock_text(const std::string& directory) const;
  size_t rejected_count() const;
  // For the end of an error message: a line on each file that waits for a reload.
  std::string describe_waiting_files() const;

 private:
  struct Request {
    Scope scope = Scope::no_files;
    Retry retry = Retry::none;
    std::optional<Source> source;  // to load
    Build linked;                  // to load
    std::string unloaded;          // the path of a file to take out of use
  };

  void update(const Request& request);
  FileTable scan(const Request& request);
  void apply(FileTable scanned, const Request& request);
  void link(FileTable table, const Request& request);
  Build make_build(const std::string& file, std::shared_ptr<const Report> report);
  core::OpenLibrary open(const std::string& file, const Report& report);

  core::Runtime& runtime_;

  // The loading mutex guards the rest.
  FileTable table_;
  uint64_t revision_ = 0;  // rises with each change of table_
  std::vector<Candidate> candidates_;
  std::vector<std::shared_ptr<const core::Plugin>> published_;
  bool is_linking_ = false;
};

}  // namespace opdock::loader
