// What a loader knows of its files, and which build of each file is serving. An update works on a
// copy of the table, and the copy replaces the original only when the update has succeeded.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "loader/probe/update_reports.h"
#include "loader/search/discovery.h"
#include "loader/search/ranking.h"
#include "loader/search/settings.h"

namespace opdock::loader {

// The files for which an update may replace, remove or override running code. Outside the scope, a
// file that is serving stays as it is, and a new file is added only if it displaces nothing.
enum class Scope {
  no_files,      // a look-up of an unknown name
  first_source,  // a load
  all_files,     // a start or a reload
};

class FileTable {
 public:
  // Makes a Build from the report on an accepted file.
  using BuildMaker = std::function<Build(const std::string& file, std::shared_ptr<const Report>)>;

  explicit FileTable(Settings settings) : settings_(std::move(settings)) {}

  const Settings& settings() const { return settings_; }
  // How many plugins are linked into the program. They rank before the first source.
  size_t linked_count() const { return linked_.size(); }

  // Puts a source, or a plugin that is linked into the program, ahead of the others of its kind.
  void put_first(const Source& source);
  void put_first(const Build& linked);

  // Reads the lock again, for a reload.
  void follow_lock();
  // Takes a serving file out of use, by every path that leads to it.
  void unload(const std::string& file);

  // Lists the files, and gets a report on each. `retry` applies only to the files in the scope. The
  // loading mutex is released while a probe runs.
  void scan(Scope scope, Retry retry);
  // Takes the reports that another scan has got, so that the next scan need not probe again.
  void take_reports_from(const FileTable& other);
  // Whether both tables have the same files, with the same reports and builds.
  bool has_same_files(const FileTable& other) const;

  // Decides which builds serve, after a scan with the same scope. There is a candidate for each
  // linked plugin, and then for each directory and file.
  Ranking link(Scope scope, const BuildMaker& make_build);

  // Drops a build that can't be opened because its file has changed and the cache has lost its
  // copy. A substitute, which has the same manifest, serves in its place after the next link.
  // Without one, the file counts as new.
  void replace_build(const std::string& file, const Report& lost, const Build& substitute);

 private:
  // What is known of the file at one path.
  struct Record {
    std::shared_ptr<const Report> report;
    Build newest;   // made from the latest report that accepted the file
    Build serving;  // empty if the file is not in use

    // The rest is only for a file that is serving.
    FoundFile found;               // the file as it was when it was last in an update's scope
    Problem problem;               // why the file was rejected then, if an older build is serving
    bool is_out_of_scope = false;  // in the last scan
    std::string change;  // if it is out of scope: "it has changed", "it has been removed" or ""
  };

  void use_sources_of(Settings settings);
  void keep_serving(Record& record, Scope scope);
  Candidate make_candidate(const FoundFile& found, const BuildMaker& make_build);
  void record_serving(std::span<const Candidate> files);

  Settings settings_;
  std::vector<Build> linked_;  // latest first
  std::vector<FoundFile> found_;
  std::unordered_map<std::string, Record> records_;
};

}  // namespace opdock::loader
