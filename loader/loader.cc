#include "loader/loader.h"

#include <algorithm>
#include <array>
#include <boost/scope/defer.hpp>

#include "core/error.h"
#include "core/threads/fork_safety.h"
#include "loader/diagnosis.h"
#include "loader/first_use.h"

namespace opdock::loader {
namespace {

constexpr const char* linked_in = "the program";

bool is_same_code(const Report& a, const Report& b) {
  return a.copy_digest == b.copy_digest && a.libraries == b.libraries;
}

// The messages of those that are rejected, unless one of the others is in use.
std::string explain_failure(std::span<const Candidate> candidates, size_t rank) {
  std::string message;
  for (const Candidate& candidate : candidates) {
    if (candidate.rank != rank) continue;
    const FileStatus& file = candidate.status;
    if (file.is_rejected()) {
      message += text(message.empty() ? "" : "\n", describe_rejection(file));
    } else if (candidate.build) {
      return {};
    }
  }
  return message;
}

}  // namespace

Loader::Loader(core::Runtime& runtime, Settings settings)
    : runtime_(runtime), settings_(std::move(settings)) {
  const std::scoped_lock lock(core::loading_mutex());
  const Retry retry = settings_.retries_rejections ? Retry::all : Retry::passing;
  update(retry, retry);
  warn();
}

void Loader::load(const std::filesystem::path& path) {
  const std::scoped_lock lock(core::loading_mutex());
  Source source{absolute_path(path), "an explicit load"};
  std::error_code error;
  const auto type = std::filesystem::symlink_status(source.path, error).type();
  if (type == std::filesystem::file_type::not_found) {
    fail(ErrorCode::not_found, source.path, ": no such file or directory");
  }
  source.is_file = source.is_trusted = !std::filesystem::is_directory(source.path, error);

  std::vector<Source> before = settings_.sources;
  std::erase(settings_.sources, source);
  settings_.sources.insert(settings_.sources.begin(), source);
  update(source.is_file ? Retry::all : Retry::passing, Retry::none);
  if (const std::string failure = explain_failure(candidates_, linked_.size()); !failure.empty()) {
    settings_.sources = std::move(before);
    update(Retry::none, Retry::none);
    fail(ErrorCode::bad_plugin, failure);
  }
  warn();
}

void Loader::load(OpdockPluginEntry entry) {
  const std::scoped_lock lock(core::loading_mutex());
  const auto plugin = std::make_shared<const core::Plugin>(
      core::run_entry(entry).manifest, linked_in, [entry] { return core::OpenLibrary{entry}; });
  std::vector<Build> before = linked_;
  std::erase_if(linked_, [&](const Build& other) {
    return other.plugin->manifest().name == plugin->manifest().name;
  });
  linked_.insert(linked_.begin(), {plugin});
  relink();
  if (const std::string failure = explain_failure(candidates_, 0); !failure.empty()) {
    linked_ = std::move(before);
    relink();
    fail(ErrorCode::bad_plugin, failure);
  }
  warn();
}

void Loader::reload() {
  const std::scoped_lock lock(core::loading_mutex());
  update(Retry::passing, Retry::passing);
  warn();
}

void Loader::rescan() {
  const std::scoped_lock lock(core::loading_mutex());
  update(Retry::none, Retry::none);
  warn();
}

std::vector<std::filesystem::path> Loader::directories() const {
  const std::scoped_lock lock(core::loading_mutex());
  std::vector<std::filesystem::path> directories;
  for (const Source& source : settings_.sources) {
    if (!source.is_file) directories.emplace_back(source.path);
  }
  return directories;
}

std::vector<FileStatus> Loader::files() const {
  const std::scoped_lock lock(core::loading_mutex());
  return diagnose(candidates_, settings_);
}

size_t Loader::rejected_count() const {
  const std::scoped_lock lock(core::loading_mutex());
  return std::ranges::count_if(candidates_, &FileStatus::is_rejected, &Candidate::status);
}

void Loader::update(Retry first_retry, Retry retry) {
  std::vector<Found> found = discover(settings_);
  const bool has_moved = found != found_;
  found_ = std::move(found);
  if (refresh_records(first_retry, retry) || has_moved) relink();
  runtime_.registry().reclaim();
}

// Gives whether any has changed.
bool Loader::refresh_records(Retry first_retry, Retry retry) {
  std::vector<Inquiry> inquiries;
  std::vector<std::shared_ptr<const Report>> before;
  for (const Found& found : found_) {
    if (found.kind != FileKind::plugin || found.status != Status::in_use) continue;
    std::shared_ptr<const Report>& report = records_[found.path].report;
    inquiries.push_back(
        {found.path, found.stamp, found.source == 0 ? first_retry : retry, &report});
    before.push_back(report);
  }
  update_reports(settings_, inquiries);
  return !std::ranges::equal(before, inquiries, {}, {}, [](auto& each) { return *each.report; });
}

void Loader::relink() {
  is_linking_ = true;
  const boost::scope::defer_guard end_linking([this] { is_linking_ = false; });

  std::vector<Candidate> candidates;
  candidates.reserve(linked_.size() + found_.size());
  for (const Build& build : linked_) {
    candidates.push_back({{.path = linked_in, .origin = "linked in"}, candidates.size(), build});
  }
  for (const Found& found : found_) candidates.push_back(make_candidate(found));
  std::shared_ptr<core::Snapshot> snapshot = link_best(candidates, settings_);
  mark_libraries(candidates);

  // Only the records of files that are still there live on.
  std::unordered_map<std::string, Record> records;
  std::vector<std::shared_ptr<const core::Plugin>> plugins;
  for (Candidate& candidate : candidates) {
    if (candidate.is_serving()) plugins.push_back(candidate.build.plugin);
    if (candidate.status.status == Status::absent) continue;
    if (auto node = records_.extract(candidate.status.path)) {
      node.mapped().serving = candidate.is_serving() ? candidate.build : Build{};
      records.insert(std::move(node));
    }
    const Build old = std::exchange(candidate.fallback, {});
    if (old && old.plugin->is_open() && old.report->has_thread_destructors) {
      runtime_.warn_once(text(candidate.status.path, ": ", thread_destructor_note));
    }
  }
  records_ = std::move(records);
  candidates_ = std::move(candidates);
  if (plugins == published_) return;
  published_ = std::move(plugins);
  runtime_.registry().publish(std::move(snapshot));
}

Candidate Loader::make_candidate(const Found& found) {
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
  candidate.fallback = record.serving;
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
  if (!source.is_file && settings_.disabled.contains(record.report->manifest.name)) {
    candidate.status.status = Status::disabled;
    candidate.status.problem = disabled_by(settings_);
  }
  return candidate;
}

Build Loader::make_build(const std::string& file, std::shared_ptr<const Report> report) {
  const auto opener = [this, file, report] {
    try {
      return open(file, report);
    } catch (const Error&) {
      core::rethrow_about(file);
    }
  };
  return {std::make_shared<const core::Plugin>(report->manifest, file, opener), std::move(report)};
}

core::OpenLibrary Loader::open(const std::string& file,
                               const std::shared_ptr<const Report>& report) {
  if (auto library = open_as_probed(file, *report, settings_, runtime_)) return *library;

  // What was probed is lost. A new build that registers the same can stand in for it.
  std::shared_ptr<const Report> now;
  update_reports(settings_, std::array{Inquiry{file, stamp_of(file), Retry::passing, &now}});
  const auto known = records_.find(file);
  if (known != records_.end() && known->second.newest.report == report) {
    known->second.newest = {};  // whose report no longer says which bytes it has
  }
  if (now->verdict == Verdict::accepted && now->manifest == report->manifest) {
    if (auto library = open_as_probed(file, *now, settings_, runtime_)) return *library;
  }

  if (known != records_.end() && known->second.serving.report == report && !is_linking_) {
    records_.erase(known);
    rescan();
  }
  fail(ErrorCode::stale, "it has changed since it was found, and the cache has lost its copy; ",
       now->problem ? "now " + now->problem.message() : "call the op again to use the new file");
}

void Loader::warn() {
  for (const Candidate& candidate : candidates_) {
    if (candidate.status.is_rejected()) runtime_.warn_once(describe_rejection(candidate.status));
  }
}

}  // namespace opdock::loader
