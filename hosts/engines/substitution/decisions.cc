// The cache has one file for each set of plugins, processor and engine. A decision is one line of
// JSON, after a hash of it. Processes only append, each line in one write, so they need no lock.
#include "hosts/engines/substitution/decisions.h"

#include <fcntl.h>
#include <opdock/host.h>
#include <unistd.h>

#include <boost/describe/class.hpp>
#include <boost/describe/enum.hpp>
#include <boost/hash2/xxhash.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value_from.hpp>
#include <boost/json/value_to.hpp>
#include <format>
#include <fstream>

namespace opdock::substitution {

BOOST_DESCRIBE_ENUM(Fill, other, zeros, ones)
BOOST_DESCRIBE_ENUM(Decision::Verdict, right, faster, slower, differs, other_shape, other_strides)
BOOST_DESCRIBE_STRUCT(Decision, (),
                      (verdict, kernel, difference, nested, orders, fills, seconds_gained))

namespace {

namespace json = boost::json;

using Record = std::pair<std::string, Decision>;

std::string hash_of(std::string_view bytes) {
  boost::hash2::xxhash_64 hash;
  hash.update(bytes.data(), bytes.size());
  return std::format("{:016x}", hash.result());
}

// The lines about the first processor that name its model and its features.
std::string describe_processor() {
  std::ifstream file("/proc/cpuinfo");
  std::string description;
  for (std::string line; std::getline(file, line) && !line.empty();) {
    for (const char* key : {"model", "flags", "Features", "CPU part"}) {
      if (line.starts_with(key)) description += line;
    }
  }
  return description;
}

// A kernel may call any other, and a mapping may come from any plugin, so all plugins count. The
// path is empty if there is no cache, or if a plugin is linked in and so has no digest.
std::string cache_path(OpdockRuntime* runtime, const std::string& engine) {
  const OpdockFileList* list = nullptr;
  check(opdock_runtime_list_files(runtime, &list));
  std::string directory;
  std::string identity = text(opdock_version(), '\n', engine, '\n', describe_processor());
  for (const OpdockFileInfo* file : FileList(list)) {
    if (file->status != OPDOCK_STATUS_IN_USE && file->status != OPDOCK_STATUS_OUTDATED) continue;
    if (file->kind == OPDOCK_FILE_CACHE) directory = file->path;
    if (file->kind != OPDOCK_FILE_PLUGIN) continue;
    if (*file->digest == 0) return {};
    identity += text('\n', file->digest);
  }
  return directory.empty() ? "" : text(directory, '/', hash_of(identity), ".decisions");
}

}  // namespace

Decisions::Decisions(OpdockRuntime* runtime, const std::string& engine, bool uses_cache)
    : path_(uses_cache ? cache_path(runtime, engine) : "") {
  read();
}

void Decisions::read() {
  std::ifstream file(path_);
  for (std::string hash, line; file >> hash && std::getline(file, line);) {
    if (hash != hash_of(line)) continue;
    boost::system::error_code error;
    const auto record = json::try_value_to<Record>(json::parse(line, error));
    if (record) remember(record->first, record->second);
  }
}

std::shared_ptr<const Decision> Decisions::find(const std::string& kind) const {
  const auto found = by_kind_.find(kind);
  return found != by_kind_.end() ? found->second : nullptr;
}

std::shared_ptr<const Decision> Decisions::find_difference(const std::string& kernel) const {
  const auto found = differing_.find(kernel);
  return found != differing_.end() ? found->second : nullptr;
}

void Decisions::remember(const std::string& kind, const Decision& decision) {
  const auto& kept = by_kind_[kind] = std::make_shared<const Decision>(decision);
  if (decision.verdict == Decision::Verdict::differs) differing_.emplace(decision.kernel, kept);
}

void Decisions::add(const std::string& kind, Decision decision, bool is_stored) {
  // An input that has had two fills, in two trials, has shown that the kernel reads it.
  if (const std::shared_ptr<const Decision> earlier = find(kind)) {
    for (size_t i = 0; i < std::min(earlier->fills.size(), decision.fills.size()); ++i) {
      if (earlier->fills[i] != decision.fills[i]) decision.fills[i] = Fill::other;
    }
  }
  remember(kind, decision);
  if (!is_stored || path_.empty()) return;
  const std::string record = ' ' + json::serialize(json::value_from(Record(kind, decision)));
  // The first newline ends what a full disk may have cut short. A lost line is only found again.
  const std::string line = text('\n', hash_of(record), record, '\n');
  const int file = open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) return;
  std::ignore = write(file, line.data(), line.size());
  close(file);
}

}  // namespace opdock::substitution
