#include "loader/search/diagnosis.h"

#include <algorithm>
#include <map>

#include "core/base/error.h"
#include "core/mapping/mapping.h"

namespace opdock::loader {
namespace {

// A mapping or `invoke` that names an unknown op is probably a typo. It gets a note and not a
// rejection, because the host may load the op's plugin later.
void note_broken_references(const core::Plugin& plugin, const core::Snapshot& snapshot,
                            std::vector<std::string>& notes) {
  for (const core::MappingManifest& mapping : plugin.manifest().mappings) {
    if (mapping.op.empty()) continue;
    const std::string subject = text("it maps ", mapping.dialect, ' ', mapping.type, " to ");
    const core::Op* op = snapshot.find(mapping.op);
    if (op == nullptr) {
      notes.push_back(text(subject, mapping.op, ", which no plugin defines",
                           core::suggest(mapping.op, snapshot.op_names())));
      continue;
    }
    for (const auto& [name, foreign_name] : core::unmatched_renames(mapping, op->definition())) {
      notes.push_back(text(subject, mapping.op, ", which has no ", name, " for ", foreign_name));
    }
  }
  for (const core::PluginOp& own : plugin.ops()) {
    const core::Op* op = snapshot.find(own.definition.name);
    if (op == nullptr || op->source != &own || op->invoke_problem.empty()) continue;
    notes.push_back(text(own.definition.name, ": ", op->invoke_problem));
  }
}

FileStatus diagnose_plugin(const Candidate& candidate, const core::Snapshot& snapshot) {
  FileStatus file = candidate.status;
  if (!candidate.build) return file;
  const core::Plugin& plugin = *candidate.build.plugin;
  file.plugin = plugin.manifest().name;
  file.version = plugin.manifest().version;
  file.is_open = plugin.is_open();
  if (plugin.has_failed_to_open()) file.notes.emplace_back("this process has failed to open it");
  if (candidate.is_serving()) {
    note_broken_references(plugin, snapshot, file.notes);
    if (!file.awaits_reload.empty()) {
      file.notes.push_back(file.awaits_reload + ", and the loaded version serves until a reload");
    }
  }
  if (const Report* report = candidate.build.report.get()) {
    file.digest = report->sha256;
    if (!report->output.empty()) {
      file.notes.push_back(text("it prints when it is loaded: \"", report->output, '"'));
    }
    if (report->has_thread_destructors) file.notes.emplace_back(thread_destructor_note);
    if (report->starts_threads) {
      file.notes.emplace_back(
          "loading it starts threads, so each version stays in memory for good");
    }
  }
  return file;
}

// A plugin name that matches nothing is probably a typo. It gets a note and not an error, because
// the host may load that plugin later.
FileStatus diagnose_configuration(std::span<const FileStatus> files, const Settings& settings) {
  FileStatus configuration{FileKind::configuration, Status::in_use, settings.config_file};
  if (stamp_of(settings.config_file) == Stamp{}) configuration.status = Status::absent;
  const auto check = [&](const char* key, const std::string& name, bool may_name_file) {
    const auto matches = [&](const FileStatus& file) {
      const std::string_view own = file_name(file.path);
      return file.plugin == name || (may_name_file && (own == name || own == name + ".so"));
    };
    if (std::ranges::any_of(files, matches)) return;
    configuration.notes.push_back(text(key, " names ", name, ", but no such plugin was found"));
  };
  for (const std::string& name : settings.disabled) check("disabled", name, true);
  for (const auto& [name, priority] : settings.priorities) check("priorities", name, false);
  return configuration;
}

FileStatus diagnose_cache(const CacheSettings& settings) {
  const Problem problem = Cache(settings).problem();
  FileStatus cache{FileKind::cache, problem ? Status::absent : Status::in_use, settings.directory};
  cache.problem = problem;
  if (problem) cache.notes.emplace_back("plugins work without it, but each start probes them");
  return cache;
}

}  // namespace

std::string describe_rejection(const FileStatus& file) {
  return text(file.path, ": ", file.problem.message(),
              file.status == Status::outdated ? " (its previous version stays in use)" : "");
}

void mark_libraries(std::span<Candidate> candidates) {
  std::map<std::pair<uint64_t, uint64_t>, const Candidate*> users;
  for (const Candidate& candidate : candidates) {
    if (candidate.build.report == nullptr) continue;
    for (const Library& library : candidate.build.report->libraries) {
      users.try_emplace(library.stamp.identity(), &candidate);
    }
  }
  for (Candidate& candidate : candidates) {
    // A file that was loaded by its own path is meant as a plugin, and so stays rejected.
    if (candidate.status.status != Status::rejected || !candidate.status.origin.empty()) continue;
    if (!candidate.lacks_entry) continue;
    const auto user = users.find(stamp_of(candidate.status.path).identity());
    if (user == users.end()) continue;
    candidate.status.status = Status::library;
    candidate.status.problem = {"it is a library that " + user->second->status.path + " needs"};
  }
}

std::vector<FileStatus> diagnose(std::span<const Candidate> candidates,
                                 const core::Snapshot& snapshot, const Settings& settings) {
  std::vector<FileStatus> files = {diagnose_cache(settings.cache)};
  if (settings.is_locked()) files.push_back({FileKind::lock, Status::in_use, settings.lock_file});
  for (const Candidate& candidate : candidates) {
    files.push_back(diagnose_plugin(candidate, snapshot));
  }
  if (!settings.config_file.empty()) {
    files.insert(files.begin(), diagnose_configuration(files, settings));
  }
  return files;
}

}  // namespace opdock::loader
