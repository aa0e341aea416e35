#include "loader/search/discovery.h"

#include <dirent.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <system_error>

#include "loader/base/permissions.h"
#include "loader/cache/private_copy.h"

namespace opdock::loader {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view suffix = ".so";

// Skips names that start with a dot, which editors and copying tools use for temporary files.
// Returns nothing if reading fails, and errno then says why.
std::optional<std::vector<std::string>> list_names(DIR& directory) {
  std::vector<std::string> names;
  for (errno = 0; const dirent* entry = readdir(&directory); errno = 0) {
    const std::string_view name = entry->d_name;
    if (name.ends_with(suffix) && !name.starts_with('.')) names.emplace_back(name);
  }
  if (errno != 0) return std::nullopt;
  std::ranges::sort(names);
  return names;
}

const char* describe_type(mode_t mode) {
  if (S_ISFIFO(mode)) return "a FIFO";
  if (S_ISDIR(mode)) return "a directory";
  return S_ISSOCK(mode) ? "a socket" : "a device";
}

// Whoever can write to the directory that a link leads into can replace the file there.
Problem check_target_directory(const std::string& link, TrustedGroup group) {
  std::error_code error;
  const std::string directory = fs::canonical(link, error).parent_path();
  struct stat status;
  if (stat(directory.c_str(), &status) != 0 || (status.st_mode & S_ISVTX) != 0) return {};
  Problem problem = check_writers(directory, status, group);
  if (problem) problem.cause = "it is a link into a directory that other users can write to";
  return problem;
}

// A lock vouches for a plugin's bytes wherever the file is. But a plugin that looks for libraries
// beside itself would run any that others put there.
Problem check_locked_file(const FoundFile& found, TrustedGroup group) try {
  Problem shared = check_directory_of(found.path, group);
  if (!shared) shared = check_directory_of(fs::canonical(found.path), group);
  if (!shared) return {};
  std::string bytes = read_file(found.path).bytes;
  if (Problem problem = check_locked_digest(found.sha256, sha256(bytes))) return problem;
  if (directories_from_origin(found.path, std::move(bytes)).empty()) return {};
  return {"it looks for libraries through $ORIGIN, in a directory that other users can write to",
          shared.remedy};
} catch (const Rejection& rejection) {
  return rejection.problem();
} catch (const std::system_error& error) {
  return {"it can't be read: " + error.code().message()};
}

class Search {
 public:
  explicit Search(const Settings& settings) : settings_(settings) {
    for (const auto* list : {&settings.lock.plugins, &settings.lock.communicators}) {
      for (const LockedFile& file : *list) locked_.emplace_back(&file, stamp_of(file.path));
    }
  }

  std::vector<FoundFile> run() && {
    for (; index_ < settings_.sources.size(); ++index_) {
      source().is_file ? add_file(source().path) : add_directory();
    }
    return std::move(found_);
  }

 private:
  const Source& source() const { return settings_.sources[index_]; }

  static void set(FoundFile& found, Status status, Problem problem) {
    found.status = status;
    found.problem = std::move(problem);
  }

  void add_directory() {
    const std::string& path = source().path;
    FoundFile& found = found_.emplace_back(FoundFile{FileKind::directory, path, index_});
    const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(path.c_str()), closedir);
    struct stat status;
    if (!directory || fstat(dirfd(directory.get()), &status) != 0) {
      if (errno == ENOENT) {
        const Problem missing{"it does not exist", "create it, or correct its name"};
        return set(found, Status::absent, source().is_optional ? Problem{} : missing);
      }
      if (errno == ENOTDIR) {
        return set(found, Status::rejected,
                   {"it is not a directory", "name the one that holds it"});
      }
      return set(found, Status::rejected, {"it can't be read: " + error_text(errno)});
    }
    if (!source().is_trusted && !settings_.is_locked()) {
      Problem problem = check_writers(path, status, settings_.trusted_group);
      if (problem) return set(found, Status::rejected, std::move(problem));
    }
    if (!is_first_path(found, stamp_of(status))) return;
    const auto names = list_names(*directory);
    if (!names) return set(found, Status::rejected, {"it can't be read: " + error_text(errno)});
    for (const std::string& name : *names) add_file(text(path, '/', name));
  }

  void add_file(const std::string& path) {
    FoundFile& found = found_.emplace_back(FoundFile{FileKind::plugin, path, index_});
    if (settings_.is_locked()) {
      const LockedFile* locked = find_in_lock(path);
      if (locked == nullptr && !source().is_file && is_locked_library(path)) {
        return set(found, Status::library, {"it is a library in the lock"});
      }
      if (locked == nullptr) {
        return set(
            found, Status::disabled,
            {"it is not in the lock " + settings_.lock_file, "to use it, run `opdock lock` again"});
      }
      // The lock's own entry stands for a file that a directory holds too.
      if (!source().is_file && !listed_.insert(locked).second) return found_.pop_back();
      listed_.insert(locked);
      found.sha256 = locked->sha256;
    }
    if (settings_.unloaded.contains(path)) {
      return set(found, Status::disabled, {"it has been unloaded", "to use it, load it again"});
    }
    if (!source().is_explicit_file() && is_disabled(file_name(path))) {
      return set(found, Status::disabled, disabled_by(settings_));
    }
    struct stat status;
    if (lstat(path.c_str(), &status) != 0) {
      if (errno == ENOENT && settings_.is_locked()) {
        return set(found, Status::rejected,
                   {"it is in the lock, but is missing", "restore it, or run `opdock lock` again"});
      }
      if (errno == ENOENT) return set(found, Status::absent, {});
      return set(found, Status::rejected, {"it can't be read: " + error_text(errno)});
    }
    if (Problem problem = check_file(found, status)) {
      return set(found, Status::rejected, std::move(problem));
    }
    found.stamp = stamp_of(status);
    is_first_path(found, found.stamp);
  }

  // If the file is a symbolic link, this replaces `status` with that of the link's target.
  Problem check_file(const FoundFile& found, struct stat& status) const {
    const std::string& path = found.path;
    const bool is_link = S_ISLNK(status.st_mode);
    if (is_link && stat(path.c_str(), &status) != 0) {
      const std::string cause = error_text(errno);
      std::error_code error;
      return {
          text("it is a dangling link to ", fs::read_symlink(path, error).native(), ": ", cause),
          "remove it, or restore its target"};
    }
    if (!S_ISREG(status.st_mode)) {
      return {text("it is ", describe_type(status.st_mode), ", not a regular file"), "remove it"};
    }
    if (source().is_trusted) return {};
    const TrustedGroup group = settings_.trusted_group;
    if (settings_.is_locked()) return check_locked_file(found, group);
    const Problem problem = check_writers(path, status, group);
    return !problem && is_link ? check_target_directory(path, group) : problem;
  }

  // By its path, or else as another path to a listed file.
  const LockedFile* find_in_lock(const std::string& path) const {
    for (const auto& [file, stamp] : locked_) {
      if (file->path == path) return file;
    }
    const Stamp own = stamp_of(path);
    for (const auto& [file, stamp] : locked_) {
      if (own != Stamp{} && stamp.identity() == own.identity()) return file;
    }
    return nullptr;
  }

  bool is_locked_library(const std::string& path) const {
    return std::ranges::count(settings_.lock.libraries, stamp_of(path), &LockedFile::stamp) > 0;
  }

  bool is_disabled(std::string_view name) const {
    return settings_.disabled.contains(name) ||
           settings_.disabled.contains(name.substr(0, name.size() - suffix.size()));
  }

  // Whether `found`, the last entry of found_, is the first path to its file or directory. If it is
  // not, this marks it as shadowed.
  bool is_first_path(FoundFile& found, const Stamp& stamp) {
    const auto [first, is_new] = first_paths_.try_emplace(stamp.identity(), found_.size() - 1);
    if (is_new) return true;
    set(found, Status::shadowed, {"it was found before, as " + found_[first->second].path});
    return false;
  }

  const Settings& settings_;
  std::vector<std::pair<const LockedFile*, Stamp>> locked_;
  std::set<const LockedFile*> listed_;
  size_t index_ = 0;
  std::vector<FoundFile> found_;
  std::map<std::pair<uint64_t, uint64_t>, size_t> first_paths_;  // indices into found_
};

}  // namespace

std::vector<FoundFile> discover(const Settings& settings) { return Search(settings).run(); }

Problem disabled_by(const Settings& settings) {
  return {"it is disabled", "to use it, take it off `disabled` in " + settings.config_file};
}

}  // namespace opdock::loader
