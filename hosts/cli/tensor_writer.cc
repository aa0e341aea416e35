#include "hosts/cli/tensor_writer.h"

#include <fcntl.h>
#include <sys/file.h>

#include <boost/scope/unique_fd.hpp>
#include <filesystem>
#include <list>
#include <map>
#include <set>

#include "hosts/command/runtime/json.h"
#include "hosts/command/runtime/npy.h"

namespace opdock::cli {
namespace {

namespace fs = std::filesystem;

struct PendingArchive {
  Location location;
  NamedTensors tensors;
};

// Two runs that add to one archive take turns, or the later would drop what the earlier has added.
// The lock is on the directory, as the file itself is replaced. Some file systems have no locks.
std::list<boost::scope::unique_fd> lock_directories(const std::set<fs::path>& directories) {
  std::list<boost::scope::unique_fd> locks;
  for (const fs::path& directory : directories) {
    flock(locks.emplace_back(open(directory.c_str(), O_RDONLY | O_CLOEXEC)).get(), LOCK_EX);
  }
  return locks;
}

ArchiveFile open_existing(const Location& location) {
  std::error_code error;
  const bool has_content = fs::file_size(location.path, error) > 0 && !error;
  try {
    return has_content ? ArchiveFile(location.format, location.path) : ArchiveFile(location.format);
  } catch (const Error& cause) {
    fail(cause.code(),
         "the file that is there can't be read, so its arrays would be lost: ", cause.what(),
         "; remove it, or choose another name");
  }
}

}  // namespace

void write_tensors(const std::vector<PlacedTensor>& tensors,
                   const std::vector<OutputFile>& others) {
  std::vector<OutputFile> files;
  std::map<fs::path, PendingArchive> archives;
  std::set<fs::path> directories;
  for (const auto& [location, tensor] : tensors) {
    if (location.format == FileFormat::npy) {
      files.push_back(
          {location.path, npy_preamble(tensor.dtype(), tensor.shape()), {bytes_of(tensor)}});
      continue;
    }
    // One such name makes NumPy and safetensors refuse the whole file.
    require(string_json(*location.name).as_string() == *location.name, "can't write '",
            location.path, ':', *location.name, "': the array's name is not UTF-8");
    std::error_code error;
    const fs::path target = fs::weakly_canonical(fs::absolute(location.path), error);
    require(!error, "can't write '", location.path, "': ", error.message());
    PendingArchive& archive = archives.try_emplace(target, location).first->second;
    require(archive.tensors.emplace(*location.name, tensor).second, "two outputs would go to '",
            location.path, ':', *location.name, '\'');
    directories.insert(target.parent_path());
  }

  const auto locks = lock_directories(directories);
  std::list<ArchiveFile> existing;
  for (const auto& [target, archive] : archives) {
    try {
      files.push_back(
          existing.emplace_back(open_existing(archive.location))->with(archive.tensors));
      files.back().path = archive.location.path;
    } catch (const Error& error) {
      fail(error.code(), "can't write '", archive.location.path, "': ", error.what());
    }
  }
  files.insert(files.end(), others.begin(), others.end());
  write_all_or_none(files);
}

}  // namespace opdock::cli
