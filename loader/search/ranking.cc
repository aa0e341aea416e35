#include "loader/search/ranking.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <span>
#include <string_view>
#include <unordered_map>

#include "loader/base/words.h"

namespace opdock::loader {
namespace {

// "v1.10.0-rc.2+build7" is {1, 10} and "-rc.2".
struct Version {
  explicit Version(const std::string& text) {
    const size_t start = text.starts_with('v') ? 1 : 0;
    const size_t end = std::min(text.find_first_not_of("0123456789.", start), text.size());
    for (const std::string& part : split(text.substr(start, end - start), ".")) {
      numbers.push_back(std::strtoull(part.c_str(), nullptr, 10));
    }
    while (!numbers.empty() && numbers.back() == 0) numbers.pop_back();
    prerelease = text.substr(end, text.find('+') - end);
  }

  bool is_above(const Version& other) const {
    if (numbers != other.numbers) return numbers > other.numbers;
    if (prerelease.empty() || other.prerelease.empty()) return !other.prerelease.empty();
    return strverscmp(prerelease.c_str(), other.prerelease.c_str()) > 0;
  }

  std::vector<uint64_t> numbers;
  std::string prerelease;
};

const core::Manifest& manifest_of(const Candidate& candidate) {
  return candidate.build.plugin->manifest();
}

bool beats(const Candidate& later, const Candidate& earlier) {
  return later.rank == earlier.rank &&
         Version(manifest_of(later).version).is_above(Version(manifest_of(earlier).version));
}

using Winners = std::unordered_map<std::string_view, Candidate*>;

// The winning candidate for each plugin name.
Winners find_winners(std::span<Candidate> candidates) {
  Winners winners;
  for (Candidate& candidate : candidates) {
    if (!candidate.is_serving()) continue;
    Candidate*& winner = winners[manifest_of(candidate).name];
    if (winner == nullptr || beats(candidate, *winner)) winner = &candidate;
  }
  return winners;
}

// A process holds one library under each name, and every plugin that asks for the name gets it.
class BundledLibraries {
 public:
  Problem add(const Candidate& candidate) {
    if (candidate.build.report == nullptr) return {};
    for (const Library& library : candidate.build.report->libraries) {
      if (!library.is_bundled) continue;
      const std::string_view name = file_name(library.path);
      const auto [first, user] = first_.try_emplace(name, &library, &candidate).first->second;
      if (first->stamp == library.stamp || have_same_bytes(first->path, library.path)) continue;
      return {text("SONAME clash: it needs ", name, " from ", library.path, ", but ",
                   user->status.path, " needs another, from ", first->path),
              "give one of the libraries another SONAME, or link it statically"};
    }
    return {};
  }

 private:
  std::map<std::string_view, std::pair<const Library*, const Candidate*>> first_;
};

// If the old build is open, callers may be using it. So the new build is opened now, while a
// failure can still leave the old one serving. Under a lock every build is, since no other version
// of its file may stand in for it later.
Problem try_to_open(const Candidate& candidate, const Settings& settings) try {
  if (settings.is_locked() || (candidate.fallback && candidate.fallback.plugin->is_open())) {
    candidate.build.plugin->code();
  }
  return {};
} catch (const Error& error) {
  std::string_view message = error.what();
  if (const std::string subject = candidate.status.path + ": "; message.starts_with(subject)) {
    message.remove_prefix(subject.size());
  }
  return {std::string(message)};
}

// Returns null after rejecting a candidate. The caller must then choose the winners again, because
// a candidate that had lost may now win.
std::shared_ptr<core::Snapshot> try_to_link(std::span<Candidate* const> chosen,
                                            const Settings& settings) {
  BundledLibraries libraries;
  std::vector<core::RankedPlugin> plugins;
  std::unordered_map<const core::Plugin*, Candidate*> owners;
  for (Candidate* candidate : chosen) {
    Problem problem = libraries.add(*candidate);
    if (!problem) problem = try_to_open(*candidate, settings);
    if (problem) {
      candidate->reject(std::move(problem));
      return nullptr;
    }
    const auto priority = settings.priorities.find(manifest_of(*candidate).name);
    plugins.push_back(
        {candidate->build.plugin, priority != settings.priorities.end() ? priority->second : 0});
    owners[candidate->build.plugin.get()] = candidate;
  }

  auto snapshot = std::make_shared<core::Snapshot>(std::move(plugins));
  for (const core::Conflict& conflict : snapshot->conflicts()) {
    if (!conflict.is_rejection) continue;
    owners[conflict.plugin]->reject({conflict.cause, "build it against the op as it is now"});
    return nullptr;
  }
  for (const core::Conflict& conflict : snapshot->conflicts()) {
    owners[conflict.plugin]->status.notes.push_back(conflict.cause);
  }
  return snapshot;
}

void mark_shadowed(Candidate& loser, const Candidate& winner) {
  const core::Manifest& manifest = manifest_of(winner);
  const char* reason = "comes earlier in the search order";
  if (winner.rank == loser.rank) reason = beats(winner, loser) ? "is newer" : "sorts first";
  // If the loser's rebuild is broken, that problem matters more to the user than the shadowing.
  if (loser.status.status == Status::outdated) {
    loser.status.status = Status::rejected;
    return;
  }
  loser.status.status = Status::shadowed;
  loser.status.awaits_reload.clear();
  loser.status.problem = {
      text(manifest.name, ' ', manifest.version, " in ", winner.status.path, ' ', reason),
      "to use this one, remove that one, or load this file by its path"};
}

}  // namespace

void Candidate::reject(Problem problem) {
  // If the build that fails is already the fallback, keep the problem of the file as it is now.
  if (status.status != Status::outdated) status.problem = std::move(problem);
  build = std::exchange(fallback, {});
  status.status = build ? Status::outdated : Status::rejected;
}

Ranking link_best(std::vector<Candidate> candidates, const Settings& settings) {
  while (true) {
    Winners winners = find_winners(candidates);
    std::vector<Candidate*> chosen;
    std::vector<Candidate*> losers;
    for (Candidate& candidate : candidates) {
      if (!candidate.is_serving()) continue;
      (winners[manifest_of(candidate).name] == &candidate ? chosen : losers).push_back(&candidate);
    }
    if (auto snapshot = try_to_link(chosen, settings)) {
      for (Candidate* loser : losers) mark_shadowed(*loser, *winners[manifest_of(*loser).name]);
      return {std::move(candidates), std::move(snapshot)};
    }
  }
}

}  // namespace opdock::loader
