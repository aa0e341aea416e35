// Keeps a runtime's plugins in step with the files in its plugin directories.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/runtime.h"
#include "loader/catalog.h"
#include "loader/discovery.h"
#include "loader/ranking.h"
#include "loader/settings.h"

namespace opdock::loader {

// It must live as long as its runtime's ops are called, for it opens their plugins.
class Loader {
 public:
  // Finds the plugins. A bad file is logged and left out.
  Loader(core::Runtime& runtime, Settings settings);
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  // A file or a directory, ahead of the others. It is an error if that gives no plugin, because of
  // a bad file.
  void load(const std::filesystem::path& path);
  // A plugin that is linked into the program.
  void load(OpdockPluginEntry entry);
  // Picks up new, changed and removed files, and retries those whose trouble may have passed.
  void reload();
  // The same without the retries: if nothing has changed, it only lists the directories.
  void rescan();

  // Where it looks, first wins.
  std::vector<std::filesystem::path> directories() const;
  // The configuration file, the cache, and then all that was found, first wins.
  std::vector<FileStatus> files() const;
  size_t rejected_count() const;

 private:
  // What is known of the file at one path.
  struct Record {
    std::shared_ptr<const Report> report;
    Build newest;
    Build serving;
  };

  // `first_retry` is for the first source.
  void update(Retry first_retry, Retry retry);
  bool refresh_records(Retry first_retry, Retry retry);
  void relink();
  Candidate make_candidate(const Found& found);
  Build make_build(const std::string& file, std::shared_ptr<const Report> report);
  core::OpenLibrary open(const std::string& file, const std::shared_ptr<const Report>& report);
  void warn();

  core::Runtime& runtime_;
  Settings settings_;
  std::vector<Build> linked_;  // latest first

  std::vector<Found> found_;
  std::unordered_map<std::string, Record> records_;
  std::vector<Candidate> candidates_;  // one for each of linked_, then one for each of found_
  std::vector<std::shared_ptr<const core::Plugin>> published_;
  bool is_linking_ = false;
};

}  // namespace opdock::loader
