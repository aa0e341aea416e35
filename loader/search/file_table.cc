#include "loader/search/file_table.h"

#include <algorithm>
#include <ranges>

#include "loader/search/diagnosis.h"
#include "loader/search/displacement.h"
#include "loader/search/locking.h"

namespace opdock::loader {
namespace {

bool is_same_code(const Report& a, const Report& b) {
  return a.sha256 == b.sha256 && a.copy_digest == b.copy_digest && a.libraries == b.libraries;
}

bool is_in_scope(Scope scope, const FoundFile& found) {
  return scope == Scope::all_files || (scope == Scope::first_source && found.source == 0);
}

using Position = std::pair<size_t, std::string_view>;

// The result of discover() is sorted by this key.
Position position_of(const FoundFile& found) { return {found.source, found.path}; }

}  // namespace

// Records name their sources by index, so they must follow.
void FileTable::use_sources_of(Settings settings) {
  for (Record& record : std::views::values(records_)) {
    if (!record.serving) continue;
    const auto source = std::ranges::find(settings.sources, settings_.sources[record.found.source]);
    record.found.source = source - settings.sources.begin();
    if (source == settings.sources.end()) record = {};
  }
  settings_ = std::move(settings);
}

void FileTable::put_first(const Source& source) {
  Settings settings = settings_;
  std::erase(settings.sources, source);
  settings.sources.insert(settings.sources.begin(), source);
  std::erase_if(settings.unloaded, [&](const std::string& path) {
    return path == source.path || directory_name(path) == source.path;
  });
  use_sources_of(std::move(settings));
}

void FileTable::follow_lock() {
  Settings settings = settings_;
  follow_lock_file(settings);
  use_sources_of(std::move(settings));
}

void FileTable::unload(const std::string& file) {
  const auto known = records_.find(file);
  if (known == records_.end()) return;
  for (const FoundFile& found : found_) {
    if (found.stamp.identity() == known->second.found.stamp.identity() && found.stamp != Stamp{}) {
      settings_.unloaded.insert(found.path);
    }
  }
  settings_.unloaded.insert(file);
  records_.erase(known);
}

void FileTable::put_first(const Build& linked) {
  std::erase_if(linked_, [&](const Build& other) {
    return other.plugin->manifest().name == linked.plugin->manifest().name;
  });
  linked_.insert(linked_.begin(), linked);
}

void FileTable::scan(Scope scope, Retry retry) {
  found_ = discover(settings_);
  for (Record& record : std::views::values(records_)) {
    record.is_out_of_scope = false;
    record.change.clear();
    if (record.serving) keep_serving(record, scope);
  }

  std::vector<ReportRequest> requests;
  for (FoundFile& found : found_) {
    if (found.kind != FileKind::plugin || found.status != Status::in_use) continue;
    Record& record = records_[found.path];
    if (record.is_out_of_scope) continue;
    if (settings_.is_locked()) found.problem = check_own_libraries(found.path, settings_.lock);
    if (found.problem) {
      found.status = Status::rejected;
      continue;
    }
    const bool in_scope = is_in_scope(scope, found);
    // A plugin remembers that it failed to open. Dropping the build lets a reload try again.
    if (in_scope && record.newest && record.newest.plugin->has_failed_to_open()) {
      record.newest = {};
    }
    requests.push_back(
        {found.path, found.stamp, in_scope ? retry : Retry::none, &record.report, found.sha256});
  }
  update_reports(settings_.probe, settings_.cache, requests);
}

// Corrects the entry in found_ for a file that is serving:
// - If the file is outside the scope, its earlier entry is restored, whatever is on disk now.
// - If its directory is now rejected, the file is listed as rejected and not as removed, so that
//   its build goes on serving.
void FileTable::keep_serving(Record& record, Scope scope) {
  const FoundFile& before = record.found;
  const auto first_from = [&](Position position) {
    return std::ranges::lower_bound(found_, position, {}, position_of);
  };
  auto now = first_from(position_of(before));
  if (now == found_.end() || position_of(*now) != position_of(before)) {
    const FoundFile& directory = *first_from({before.source, ""});
    FoundFile unlisted{FileKind::plugin, before.path, before.source, {}, Status::absent};
    if (directory.status == Status::rejected) {
      unlisted.status = Status::rejected;
      unlisted.problem = {"its directory is rejected, as " + directory.problem.cause,
                          directory.problem.remedy};
    }
    now = found_.insert(now, std::move(unlisted));
  }

  const auto is_being_loaded = [&] {
    return settings_.sources[before.source].path == settings_.sources.front().path ||
           std::ranges::binary_search(found_, Position(0, before.path), {}, position_of);
  };
  record.is_out_of_scope =
      scope == Scope::no_files || (scope == Scope::first_source && !is_being_loaded());
  if (record.is_out_of_scope && *now != before) {
    record.change = now->status == Status::absent ? "it has been removed" : "it has changed";
    *now = before;
  } else if (now->status == Status::absent && !settings_.sources[before.source].is_file) {
    found_.erase(now);
  }
}

void FileTable::take_reports_from(const FileTable& other) {
  for (const auto& [path, record] : other.records_) {
    if (record.report != nullptr && !record.is_out_of_scope) records_[path].report = record.report;
  }
}

bool FileTable::has_same_files(const FileTable& other) const {
  const auto is_known = [&](const auto& entry) {
    const auto& [path, record] = entry;
    const auto known = other.records_.find(path);
    return known != other.records_.end() && known->second.report == record.report &&
           known->second.newest.plugin == record.newest.plugin &&
           known->second.change == record.change;
  };
  return found_ == other.found_ && std::ranges::all_of(records_, is_known);
}

Ranking FileTable::link(Scope scope, const BuildMaker& make_build) {
  std::vector<Candidate> candidates;
  std::vector<size_t> unrequested;
  candidates.reserve(linked_.size() + found_.size());
  for (const Build& build : linked_) {
    candidates.push_back(
        {{.path = build.plugin->file(), .origin = "linked in"}, candidates.size(), build});
  }
  for (const FoundFile& found : found_) {
    const Candidate& candidate = candidates.emplace_back(make_candidate(found, make_build));
    const bool is_accepted = candidate.build && candidate.status.status == Status::in_use;
    if (is_accepted && !is_in_scope(scope, found) && !records_.at(found.path).is_out_of_scope) {
      unrequested.push_back(candidates.size() - 1);
    }
  }
  Ranking ranking = link_without_displacing(std::move(candidates), unrequested, settings_);
  mark_libraries(ranking.candidates);
  record_serving(std::span(ranking.candidates).subspan(linked_.size()));
  return ranking;
}

Candidate FileTable::make_candidate(const FoundFile& found, const BuildMaker& make_build) {
  const Source& source = settings_.sources[found.source];
  const bool is_source = source.is_file || found.kind == FileKind::directory;
  Candidate candidate{
      {found.kind, found.status, found.path, is_source ? source.origin : "", found.problem},
      linked_.size() + found.source};
  const auto known = records_.find(found.path);
  if (known == records_.end() ||
      (found.status != Status::in_use && found.status != Status::rejected)) {
    return candidate;
  }

  Record& record = known->second;
  if (record.is_out_of_scope) {
    if (found.source != record.found.source) return candidate;  // a second path to the file
    candidate.build = record.serving;
    candidate.status.status = record.problem ? Status::outdated : Status::in_use;
    candidate.status.problem = record.problem;
    candidate.status.awaits_reload = record.change;
    return candidate;
  }
  candidate.fallback = record.serving;
  // A report from the cache, or from before the lock changed, has not been held to the lock.
  if (found.status == Status::in_use && !record.report->sha256.empty()) {
    if (Problem problem = check_locked_digest(found.sha256, record.report->sha256)) {
      candidate.reject(std::move(problem));
      return candidate;
    }
  }
  if (found.status == Status::rejected || record.report->verdict != Verdict::accepted) {
    candidate.lacks_entry = !found.problem && record.report->verdict == Verdict::no_entry;
    candidate.reject(found.problem ? found.problem : record.report->problem);
    return candidate;
  }
  if (!record.newest || !is_same_code(*record.newest.report, *record.report)) {
    record.newest = make_build(found.path, record.report);
  }
  candidate.build = record.newest;
  if (record.serving.plugin == record.newest.plugin) candidate.fallback = {};
  if (!source.is_explicit_file() && settings_.disabled.contains(record.report->manifest.name)) {
    candidate.status.status = Status::disabled;
    candidate.status.problem = disabled_by(settings_);
  }
  return candidate;
}

// `files` has one candidate for each entry of found_. The records of files that are gone are
// dropped.
void FileTable::record_serving(std::span<const Candidate> files) {
  std::unordered_map<std::string, Record> records;
  for (size_t i = 0; i < files.size(); ++i) {
    const Candidate& file = files[i];
    if (file.status.status == Status::absent) continue;
    if (auto node = records_.extract(file.status.path)) {
      node.mapped().serving = {};
      records.insert(std::move(node));
    }
    if (!file.is_serving()) continue;
    Record& record = records.at(file.status.path);
    record.serving = file.build;
    record.found = found_[i];
    record.problem = file.status.problem;
  }
  records_ = std::move(records);
}

void FileTable::replace_build(const std::string& file, const Report& lost,
                              const Build& substitute) {
  const auto known = records_.find(file);
  if (known == records_.end()) return;
  Record& record = known->second;
  if (record.newest.report.get() == &lost) record.newest = substitute;
  if (record.serving.report.get() != &lost) return;
  record.serving = substitute;
  if (!substitute) records_.erase(known);
  found_.clear();  // makes has_same_files false, so that the next update links again
}

}  // namespace opdock::loader
