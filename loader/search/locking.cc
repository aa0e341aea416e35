#include "loader/search/locking.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <system_error>

#include "core/base/error.h"
#include "loader/cache/private_copy.h"

namespace opdock::loader {
namespace {

namespace fs = std::filesystem;

// The linker resolves ".." after symbolic links, so it can't be removed by editing the text.
fs::path without_dots(const fs::path& path) {
  fs::path result;
  for (const fs::path& part : path) {
    result = part == ".." ? fs::weakly_canonical(result).parent_path() : result / part;
  }
  return result;
}

bool is_installed(const fs::path& path) {
  return path.native().starts_with(installed_path("opdock/").native());
}

// The libraries that a plugin brings along, directly or through each other. Those of the system and
// the installation are no more locked than libopdock.so is.
class OwnLibraries {
 public:
  explicit OwnLibraries(const std::string& plugin) {
    if (!is_installed(plugin)) add_needs_of(plugin, {});
  }
  const std::vector<std::string>& paths() const { return paths_; }

 private:
  // An RPATH also applies to the libraries below its owner, so `directories` are inherited.
  void add_needs_of(const std::string& file, std::vector<std::string> directories) {
    std::vector<std::string> names;
    try {
      const std::string bytes = read_file(file).bytes;
      names = ElfImage(bytes).needed();
      std::ranges::move(directories_from_origin(file, bytes), std::back_inserter(directories));
    } catch (const std::exception&) {
      return;  // the linker can't load it either, and the probe says why
    }
    for (const std::string& name : names) {
      for (const std::string& directory : directories) {
        const std::string path = text(directory, '/', file_name(name));
        const Stamp stamp = stamp_of(path);
        if (stamp == Stamp{} || !seen_.insert(stamp.identity()).second) continue;
        const fs::path library = without_dots(path);
        if (is_installed(library)) continue;
        paths_.push_back(library);
        add_needs_of(library, directories);
      }
    }
  }

  std::vector<std::string> paths_;
  std::set<std::pair<uint64_t, uint64_t>> seen_;
};

// If the path leads through `directory` under any name, this gives it under the name `directory`.
std::string respell(const std::string& path, const fs::path& directory) {
  const fs::path plain = without_dots(path);
  if (is_installed(plain)) return plain;
  for (fs::path above = plain; above.has_relative_path();) {
    above = above.parent_path();
    std::error_code error;
    if (fs::equivalent(above, directory, error)) return directory / plain.lexically_relative(above);
  }
  return plain;
}

}  // namespace

Lock make_lock(std::span<const Candidate> candidates, const Settings& settings,
               const std::string& directory) {
  const fs::path communicators = installed_path("opdock/communicators");
  Lock lock;
  for (const Candidate& candidate : candidates) {
    const std::string& file = candidate.status.path;
    const Report* report = candidate.build.report.get();
    if (!candidate.is_serving() || report == nullptr) continue;
    if (directory_name(file) == communicators.native()) continue;
    require(lock_file_at(file).sha256 == report->sha256, file,
            " is no longer the file that is in use; reload, and then lock");
    const core::Manifest& manifest = report->manifest;
    lock.plugins.push_back(
        {respell(file, directory), report->sha256, manifest.name, manifest.version});
    for (const OwnLibraries own(file); const std::string& library : own.paths()) {
      const std::string path = respell(library, directory);
      if (std::ranges::count(lock.libraries, path, &LockedFile::path) > 0) continue;
      lock.libraries.push_back(lock_file_at(path));
    }
  }
  if (!settings.is_isolated && fs::is_directory(communicators)) {
    for (const auto& entry : fs::directory_iterator(communicators)) {
      lock.communicators.push_back(lock_file_at(entry.path()));
    }
    std::ranges::sort(lock.communicators, {}, &LockedFile::path);
  }
  return lock;
}

Problem check_own_libraries(const std::string& plugin, const Lock& lock) try {
  for (const OwnLibraries own(plugin); const std::string& path : own.paths()) {
    // A library whose stamp is as it was when the lock was read need not be hashed again.
    if (std::ranges::count(lock.libraries, stamp_of(path), &LockedFile::stamp) > 0) continue;
    if (std::ranges::count(lock.libraries, lock_file_at(path).sha256, &LockedFile::sha256) > 0) {
      continue;
    }
    return {text("it would load ", path, ", whose bytes are not in the lock"),
            "restore what was locked, or run `opdock lock` again"};
  }
  return {};
} catch (const std::exception& error) {
  return {error.what()};
}

void require_all_locked(std::span<const Candidate> candidates, const std::string& lock_file) {
  std::string lines;
  for (const Candidate& candidate : candidates) {
    const FileStatus& file = candidate.status;
    if (file.kind != FileKind::plugin || !file.is_rejected()) continue;
    lines += text("\n  ", file.path, ": ", file.problem.message());
  }
  if (!lines.empty()) fail(ErrorCode::bad_plugin, "the lock ", lock_file, " can't be kept:", lines);
}

}  // namespace opdock::loader
