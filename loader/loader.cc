#include "loader/loader.h"

#include <algorithm>
#include <array>
#include <boost/scope/defer.hpp>

#include "core/base/error.h"
#include "core/base/fork_safety.h"
#include "loader/cache/first_use.h"
#include "loader/search/diagnosis.h"
#include "loader/search/locking.h"

namespace opdock::loader {
namespace {

// Fails a load if the source with that rank has rejected files and no usable plugin. The message
// has a line for each rejected file. Under a lock, a file that it does not list counts as one.
void require_loaded(std::span<const Candidate> candidates, size_t rank, bool is_locked) {
  std::string message;
  for (const Candidate& candidate : candidates) {
    if (candidate.rank != rank) continue;
    const FileStatus& file = candidate.status;
    if (file.is_rejected() || (is_locked && file.status == Status::disabled)) {
      message += text(message.empty() ? "" : "\n", describe_rejection(file));
    } else if (candidate.build) {
      return;
    }
  }
  if (!message.empty()) fail(ErrorCode::bad_plugin, message);
}

bool awaits_reload(const Candidate& candidate) { return !candidate.status.awaits_reload.empty(); }

}  // namespace

Loader::Loader(core::Runtime& runtime, Settings settings)
    : runtime_(runtime), table_(std::move(settings)) {
  const std::scoped_lock lock(core::loading_mutex());
  update({Scope::all_files, table_.settings().retries_rejections ? Retry::all : Retry::transient});
}

void Loader::load(const std::filesystem::path& path) {
  const std::scoped_lock lock(core::loading_mutex());
  Source source{.path = absolute_path(path), .origin = "an explicit load", .is_explicit = true};
  std::error_code error;
  const auto type = std::filesystem::symlink_status(source.path, error).type();
  if (type == std::filesystem::file_type::not_found) {
    fail(ErrorCode::not_found, source.path, ": no such file or directory");
  }
  source.is_file = source.is_trusted = !std::filesystem::is_directory(source.path, error);
  update({Scope::first_source, source.is_file ? Retry::all : Retry::transient, source});
}

void Loader::load(OpdockPluginEntry entry) {
  const std::scoped_lock lock(core::loading_mutex());
  const auto plugin =
      std::make_shared<const core::Plugin>(core::run_entry(entry).manifest, "the program", "",
                                           [entry] { return core::OpenLibrary{entry}; });
  update({.linked = {plugin}});
}

void Loader::reload() {
  const std::scoped_lock lock(core::loading_mutex());
  update({Scope::all_files, Retry::transient});
}

Loader::Reloaded Loader::reload_and_list_files() {
  const std::scoped_lock lock(core::loading_mutex());
  const Request request{Scope::all_files, Retry::transient};
  FileTable scanned = scan(request);
  std::vector<FileStatus> before = files();  // after the scan, in which other threads may update
  apply(std::move(scanned), request);
  return {std::move(before), files()};
}

void Loader::unload(const std::string& path_or_name) {
  const std::scoped_lock lock(core::loading_mutex());
  const std::string path = absolute_path(path_or_name);
  std::string names;
  for (const Candidate& candidate : candidates_) {
    if (!candidate.is_serving() || candidate.build.report == nullptr) continue;
    const std::string& name = candidate.build.plugin->manifest().name;
    std::error_code error;
    if (name == path_or_name || candidate.status.path == path ||
        std::filesystem::equivalent(candidate.status.path, path, error)) {
      return update({.unloaded = candidate.status.path});
    }
    names += text(names.empty() ? "; those in use are " : ", ", name);
  }
  fail(ErrorCode::not_found, path_or_name, " is not the path or name of a plugin file in use",
       names);
}

void Loader::rescan() {
  const std::scoped_lock lock(core::loading_mutex());
  update({});
}

std::vector<std::filesystem::path> Loader::directories() const {
  const std::scoped_lock lock(core::loading_mutex());
  std::vector<std::filesystem::path> directories;
  for (const Source& source : table_.settings().sources) {
    if (!source.is_file) directories.emplace_back(source.path);
  }
  return directories;
}

std::vector<FileStatus> Loader::files() const {
  const std::scoped_lock lock(core::loading_mutex());
  return diagnose(candidates_, runtime_.registry().current(), table_.settings());
}

std::string Loader::lock_file() const {
  const std::scoped_lock lock(core::loading_mutex());
  return table_.settings().lock_file;
}

std::string Loader::lock_text(const std::string& directory) const {
  const std::scoped_lock lock(core::loading_mutex());
  return format_lock(make_lock(candidates_, table_.settings(), directory), directory);
}

size_t Loader::rejected_count() const {
  const std::scoped_lock lock(core::loading_mutex());
  return std::ranges::count_if(candidates_, &FileStatus::is_rejected, &Candidate::status);
}

std::string Loader::describe_waiting_files() const {
  const std::scoped_lock lock(core::loading_mutex());
  std::string lines;
  for (const Candidate& candidate : candidates_) {
    if (!awaits_reload(candidate)) continue;
    const FileStatus& file = candidate.status;
    lines += text('\n', file.path, " is waiting for a reload(): ", file.awaits_reload, '.');
  }
  return lines;
}

// The caller holds the loading mutex, locked exactly once, so that a probe can release it.
void Loader::update(const Request& request) { apply(scan(request), request); }

void Loader::apply(FileTable scanned, const Request& request) {
  const bool may_differ =
      scanned.settings().is_locked() || std::ranges::any_of(candidates_, awaits_reload);
  if (request.source || request.linked || !request.unloaded.empty() ||
      (request.scope == Scope::all_files && may_differ) || !scanned.has_same_files(table_)) {
    link(std::move(scanned), request);
  }
  runtime_.registry().reclaim();
}

// Another thread may complete an update while this one waits for a probe. The scan then starts
// again from that thread's result, and probes only the files that have changed once more.
FileTable Loader::scan(const Request& request) {
  std::optional<FileTable> previous_attempt;
  while (true) {
    const uint64_t revision = revision_;
    FileTable table = table_;
    if (request.source) table.put_first(*request.source);
    if (request.linked) table.put_first(request.linked);
    if (!request.unloaded.empty()) table.unload(request.unloaded);
    if (request.scope == Scope::all_files && table.settings().is_locked()) table.follow_lock();
    if (previous_attempt) table.take_reports_from(*previous_attempt);
    table.scan(request.scope, previous_attempt ? Retry::none : request.retry);
    if (revision == revision_) return table;
    previous_attempt = std::move(table);
  }
}

void Loader::link(FileTable table, const Request& request) {
  is_linking_ = true;
  const boost::scope::defer_guard end_linking([this] { is_linking_ = false; });
  auto [candidates, snapshot] =
      table.link(request.scope, std::bind_front(&Loader::make_build, this));
  const Settings& settings = table.settings();
  if (request.source) require_loaded(candidates, table.linked_count(), settings.is_locked());
  if (request.linked) require_loaded(candidates, 0, false);
  if (request.scope == Scope::all_files && settings.is_locked()) {
    require_all_locked(candidates, settings.lock_file);
  }

  std::vector<std::shared_ptr<const core::Plugin>> plugins;
  for (Candidate& candidate : candidates) {
    if (candidate.is_serving()) plugins.push_back(candidate.build.plugin);
    if (candidate.status.is_rejected()) runtime_.warn_once(describe_rejection(candidate.status));
    const Build old = std::exchange(candidate.fallback, {});
    if (old && old.plugin->is_open() && old.report->has_thread_destructors) {
      runtime_.warn_once(text(candidate.status.path, ": ", thread_destructor_note));
    }
  }
  if (plugins != published_) runtime_.registry().publish(std::move(snapshot));
  published_ = std::move(plugins);
  candidates_ = std::move(candidates);
  table_ = std::move(table);
  ++revision_;
}

Build Loader::make_build(const std::string& file, std::shared_ptr<const Report> report) {
  const auto opener = [this, file, report] {
    return core::with_subject(file, [&] { return open(file, *report); });
  };
  return {std::make_shared<const core::Plugin>(report->manifest, file, report->sha256, opener),
          std::move(report)};
}

core::OpenLibrary Loader::open(const std::string& file, const Report& report) {
  const Settings settings = table_.settings();  // a copy, as a probe releases the mutex
  if (auto library = open_as_probed(file, report, settings.cache, runtime_)) return *library;
  if (is_linking_) reject("it has changed since it was probed", "reload again");

  // The bytes that were probed are gone. If the file now registers the same manifest, its new build
  // is a valid substitute.
  std::shared_ptr<const Report> now;
  update_reports(settings.probe, settings.cache,
                 std::array{ReportRequest{file, stamp_of(file), Retry::transient, &now}});
  std::optional<core::OpenLibrary> substitute;
  if (now->verdict == Verdict::accepted && now->manifest == report.manifest) {
    substitute = open_as_probed(file, *now, settings.cache, runtime_);
    if (substitute) substitute->digest = now->sha256;
  }
  // Later calls get a build of the substitute's own, so that the table describes what is serving.
  table_.replace_build(file, report, substitute ? make_build(file, now) : Build{});
  ++revision_;
  update({});
  if (substitute) return *substitute;
  fail(ErrorCode::stale, "it has changed since it was found, and the cache has lost its copy; ",
       now->problem ? "now " + now->problem.message() : "call the op again to use the new file");
}

}  // namespace opdock::loader
