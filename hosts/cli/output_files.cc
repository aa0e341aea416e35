#include "hosts/cli/output_files.h"

#include <opdock/error.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <system_error>

namespace opdock::cli {
namespace {

namespace fs = std::filesystem;

void require_success(bool success) {
  if (!success) throw std::system_error(errno, std::generic_category());
}

// Runs `step`, and names the file in a system error as the user did.
template <class Step>
void naming(const OutputFile& file, const Step& step) {
  try {
    step();
  } catch (const std::system_error& error) {
    fail(ErrorCode::failed, "can't write '", file.path, "': ", error.code().message());
  }
}

// It takes over the stream, which is null if it could not be opened.
void write_content(std::FILE* opened, const OutputFile& file) {
  require_success(opened != nullptr);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(opened, std::fclose);
  for (const std::string_view part : {std::string_view(file.head), file.body}) {
    require_success(part.empty() || std::fwrite(part.data(), part.size(), 1, opened) == 1);
  }
  require_success(std::fflush(opened) == 0);
  // Pipes and devices have nothing to synchronise.
  require_success(fsync(fileno(opened)) == 0 || errno == EINVAL || errno == EROFS);
}

fs::path follow(const fs::path& link) { return link.parent_path() / fs::read_symlink(link); }

// Follows a link even if what it points to does not exist yet.
fs::path resolve(fs::path path) {
  while (fs::is_symlink(path)) path = follow(path);
  return fs::weakly_canonical(fs::absolute(path));
}

// 1 for "-", /dev/stdout and /dev/fd/1. To open or replace the file behind one of our descriptors
// would lose what the shell has already put there.
std::optional<int> descriptor_named(fs::path path) {
  if (path == "-") return STDOUT_FILENO;
  std::error_code ignored;
  for (; fs::is_symlink(path); path = follow(path)) {
    if (fs::equivalent(path.parent_path(), "/proc/self/fd", ignored)) {
      return std::stoi(path.filename());
    }
  }
  return std::nullopt;
}

bool is_stream(const std::string& path) {
  return fs::is_other(fs::status(path)) || descriptor_named(path);
}

std::FILE* open_stream(const std::string& path) {
  const std::optional<int> descriptor = descriptor_named(path);
  return descriptor ? fdopen(dup(*descriptor), "wb") : std::fopen(path.c_str(), "wbe");
}

// A new version of a file. It waits in a folder beside the file, so that renaming is atomic.
class Replacement {
 public:
  explicit Replacement(const OutputFile& file) : file_(file), target_(resolve(file.path)) {
    std::string folder = target_.parent_path() / ".opdock-XXXXXX";
    require_success(mkdtemp(folder.data()) != nullptr);
    folder_ = folder;
  }
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  const OutputFile& file() const { return file_; }
  const fs::path& target() const { return target_; }

  void write() {
    existed_ = fs::exists(target_);
    // Renaming would replace a read-only file without complaint.
    require_success(!existed_ || access(target_.c_str(), W_OK) == 0);
    write_content(std::fopen((folder_ / "new").c_str(), "wbe"), file_);
    if (existed_) fs::permissions(folder_ / "new", fs::status(target_).permissions());
  }

  // For undo().
  void keep_old() const {
    if (!existed_) return;
    std::error_code no_hard_links;
    fs::create_hard_link(target_, folder_ / "old", no_hard_links);
    if (no_hard_links) fs::copy_file(target_, folder_ / "old");
  }

  void commit() {
    fs::rename(folder_ / "new", target_);
    is_committed_ = true;
  }

  void undo() const noexcept {
    if (!is_committed_) return;
    std::error_code ignored;
    if (existed_) {
      fs::rename(folder_ / "old", target_, ignored);
    } else {
      fs::remove(target_, ignored);
    }
  }

 private:
  const OutputFile& file_;
  fs::path target_;
  fs::path folder_;
  bool existed_ = false;
  bool is_committed_ = false;
};

void commit_all(std::list<Replacement>& replacements) {
  try {
    for (Replacement& replacement : replacements) {
      naming(replacement.file(), [&] {
        if (&replacement != &replacements.back()) replacement.keep_old();
        replacement.commit();
      });
    }
  } catch (...) {
    for (const Replacement& replacement : replacements) replacement.undo();
    throw;
  }
}

}  // namespace

void write_all_or_none(const std::vector<OutputFile>& files) {
  // A closed pipe or a limit on file sizes must be an error, so that the drafts are removed.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  std::list<Replacement> replacements;
  std::vector<const OutputFile*> streams;
  std::set<fs::path> targets;
  for (const OutputFile& file : files) {
    naming(file, [&] {
      if (is_stream(file.path)) return streams.push_back(&file);
      require(!fs::is_directory(file.path) && fs::path(file.path).has_filename(), "can't write '",
              file.path, "': it names a directory");
      Replacement& replacement = replacements.emplace_back(file);
      require(targets.insert(replacement.target()).second, "two outputs would go to '", file.path,
              '\'');
      replacement.write();
    });
  }
  for (const OutputFile* stream : streams) {
    naming(*stream, [&] { write_content(open_stream(stream->path), *stream); });
  }
  commit_all(replacements);
}

}  // namespace opdock::cli
