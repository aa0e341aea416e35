#include "loader/base/permissions.h"

#include <grp.h>
#include <pwd.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <vector>

#include "loader/base/words.h"

namespace opdock::loader {
namespace {

// Many systems give each user a group of their own name, and let that group write to new files.
bool is_owners_own_group(const struct stat& status) {
  // A group whose record overflows this size has many members, and so is not one user's own.
  constexpr size_t record_size = 4096;
  std::vector<char> buffer(2 * record_size);
  group group_record;
  group* found_group = nullptr;
  if (getgrgid_r(status.st_gid, &group_record, buffer.data(), record_size, &found_group) ==
      ERANGE) {
    return false;
  }
  // In a container, user and group IDs often have no names.
  if (found_group == nullptr) return status.st_gid == getegid();

  passwd owner_record;
  passwd* owner = nullptr;
  getpwuid_r(status.st_uid, &owner_record, &buffer[record_size], record_size, &owner);
  if (owner == nullptr || std::strcmp(owner->pw_name, found_group->gr_name) != 0) return false;
  for (char** member = found_group->gr_mem; *member != nullptr; ++member) {
    if (std::strcmp(*member, owner->pw_name) != 0) return false;
  }
  return true;
}

bool is_on_read_only_mount(const std::string& path) {
  struct statvfs mount;
  return statvfs(path.c_str(), &mount) == 0 && (mount.f_flag & ST_RDONLY) != 0;
}

std::string remedy_for(const std::string& path, const struct stat& status) {
  // A sticky directory, such as /tmp, is meant to be shared.
  const bool is_shared = S_ISDIR(status.st_mode) && (status.st_mode & S_ISVTX) != 0;
  const bool can_chmod = !is_shared && (geteuid() == 0 || geteuid() == status.st_uid);
  std::string other = can_chmod ? "run: chmod go-w " + shell_quoted(path)
                                : "use a directory of your own, or mount it read-only";
  if ((status.st_mode & S_IWOTH) != 0) return other;
  return text("put `trusted_group = ", status.st_gid, "` in the configuration file, or ", other);
}

}  // namespace

Problem check_writers(const std::string& path, const struct stat& status, TrustedGroup group) {
  const bool others_may = (status.st_mode & S_IWOTH) != 0;
  const bool group_may = (status.st_mode & S_IWGRP) != 0 && status.st_gid != group;
  if (!others_may && (!group_may || is_owners_own_group(status))) return {};
  if (is_on_read_only_mount(path)) return {};
  return {"other users can write to it", remedy_for(path, status)};
}

Problem check_directory_of(const std::string& path, TrustedGroup group) {
  const std::string directory = std::filesystem::path(path).parent_path();
  struct stat status;
  if (stat(directory.c_str(), &status) != 0) return {};
  return check_writers(directory, status, group);
}

Problem check_locked_digest(const std::string& locked, const std::string& actual) {
  if (locked.empty() || locked == actual) return {};
  return {text("it has changed since it was locked: its SHA-256 is ", actual, ", not ", locked),
          "restore it, or run `opdock lock` again"};
}

}  // namespace opdock::loader
