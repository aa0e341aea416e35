#include "loader/search/lock_file.h"

#include <unistd.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <filesystem>
#include <system_error>

#include "core/base/error.h"
#include "loader/search/config_file.h"
#include "loader/search/settings.h"

namespace opdock::loader {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;

constexpr int format_version = 1;
constexpr std::pair<const char*, std::vector<LockedFile> Lock::*> lists[] = {
    {"plugins", &Lock::plugins},
    {"communicators", &Lock::communicators},
    {"libraries", &Lock::libraries}};

fs::path installation() { return installed_path("opdock").parent_path().parent_path(); }

std::string text_at(const json::value& entry, const char* key) {
  const json::value* value = entry.is_object() ? entry.get_object().if_contains(key) : nullptr;
  if (value == nullptr) return {};
  require(value->is_string() && value->get_string().find('\0') == json::string::npos, '"', key,
          "\" must be a text, not ", json::serialize(*value));
  return std::string(value->get_string());
}

LockedFile parse_entry(const json::value& entry, const fs::path& directory) {
  const std::string path = text_at(entry, "path");
  const std::string installed = text_at(entry, "installed");
  require(path.empty() != installed.empty(), R"(it needs either "path" or "installed")");
  const std::string digest = text_at(entry, "sha256");
  require(digest.size() == 64 && digest.find_first_not_of("0123456789abcdef") == std::string::npos,
          R"("sha256" must be 64 hexadecimal digits in lower case, not ")", digest, '"');
  return {absolute_path(path.empty() ? installation() / installed : directory / path), digest};
}

// Empty if the path is not within the directory.
std::string path_within(const fs::path& directory, const fs::path& path) {
  const fs::path relative = path.lexically_relative(directory);
  return relative.empty() || *relative.begin() == ".." ? "" : relative.native();
}

json::object format_entry(const LockedFile& file, const fs::path& directory) {
  json::object entry;
  if (!file.name.empty()) entry = {{"name", file.name}, {"version", file.version}};
  if (!path_within(installed_path("opdock"), file.path).empty()) {
    entry["installed"] = path_within(installation(), file.path);
  } else {
    const std::string relative = path_within(directory, file.path);
    entry["path"] = relative.empty() ? file.path : relative;
  }
  entry["sha256"] = file.sha256;
  return entry;
}

// Whoever can rewrite the lock can list any code in it. In a directory that others can write to,
// they can replace it too, but only with a file that they own.
void check_permissions(const std::string& path, TrustedGroup group) {
  struct stat status;
  if (stat(path.c_str(), &status) != 0) return;
  const Problem problem = check_writers(path, status, group);
  require(!problem, problem.message());
  if (status.st_uid == geteuid() || status.st_uid == 0) return;
  const Problem shared = check_directory_of(path, group);
  require(!shared, "it belongs to another user, in a directory that others can write to; ",
          shared.remedy);
}

}  // namespace

Lock parse_lock(std::string_view text, const std::string& directory) {
  boost::system::error_code error;
  const json::value document =
      json::parse(text, error, {}, {.allow_trailing_commas = true, .allow_invalid_utf8 = true});
  require(!error, "it is not JSON (", error.message(), "); write it with `opdock lock`");
  const json::value* version = document.find_pointer("/opdock_lock", error);
  require(version != nullptr, "it is not a lock; write one with `opdock lock`");
  require(*version == format_version, "its format is ", json::serialize(*version),
          ", but this opdock reads only format ", format_version);

  Lock lock;
  for (const auto& [key, list] : lists) {
    const json::value* entries = document.get_object().if_contains(key);
    require(entries != nullptr && entries->is_array(), "it has no list named \"", key, '"');
    for (const json::value& entry : entries->get_array()) {
      (lock.*list)
          .push_back(core::with_subject(opdock::text(key, '[', (lock.*list).size(), ']'),
                                        [&] { return parse_entry(entry, directory); }));
    }
  }
  return lock;
}

// Each file has a line of its own, so that a diff of two locks shows which have changed.
std::string format_lock(const Lock& lock, const std::string& directory) {
  std::string out = text("{\n  \"opdock_lock\": ", format_version);
  for (const auto& [key, list] : lists) {
    out += text(",\n  \"", key, "\": [");
    for (const LockedFile& file : lock.*list) {
      out += text(out.ends_with('[') ? "" : ",", "\n    ",
                  json::serialize(format_entry(file, directory)));
    }
    out += out.ends_with('[') ? "]" : "\n  ]";
  }
  return out + "\n}\n";
}

LockedFile lock_file_at(const std::string& path) try {
  const auto [bytes, stamp] = read_file(path);
  return {.path = path, .sha256 = sha256(bytes), .stamp = stamp};
} catch (const std::system_error& error) {
  fail(ErrorCode::bad_plugin, path, ": it can't be read: ", error.code().message());
}

Lock read_lock_file(const std::string& path, TrustedGroup group) {
  return core::with_subject(path, [&] {
    check_permissions(path, group);
    Lock lock = parse_lock(read_text_file(path), fs::path(path).parent_path());
    for (auto* list : {&lock.communicators, &lock.libraries}) {
      for (LockedFile& file : *list) {
        const LockedFile now = lock_file_at(file.path);
        const Problem problem = check_locked_digest(file.sha256, now.sha256);
        if (problem) fail(ErrorCode::bad_plugin, file.path, ": ", problem.message());
        file.stamp = now.stamp;
      }
    }
    return lock;
  });
}

}  // namespace opdock::loader
