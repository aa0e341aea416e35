#include "hosts/command/output_files.h"

#include <fcntl.h>
#include <opdock/error.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/scope/unique_fd.hpp>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <system_error>

#include "hosts/command/draft_folder.h"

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

// While it lives, a signal that would end the program makes writing fail instead, so that the
// drafts are removed. The signal takes effect when it ends.
class DeferredTermination {
 public:
  DeferredTermination() {
    // Without SA_RESTART, so that a write that waits for a pipe returns.
    struct sigaction action{};
    action.sa_handler = [](int number) { received = number; };
    for (size_t i = 0; i < signals.size(); ++i) {
      sigaction(signals[i], nullptr, &before_[i]);
      if (before_[i].sa_handler != SIG_IGN) sigaction(signals[i], &action, nullptr);
    }
  }
  DeferredTermination(const DeferredTermination&) = delete;
  DeferredTermination& operator=(const DeferredTermination&) = delete;
  ~DeferredTermination() {
    for (size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &before_[i], nullptr);
    if (received != 0) std::raise(received);
  }

  static void throw_if_signalled() {
    if (received != 0) throw std::system_error(EINTR, std::generic_category());
  }

 private:
  static constexpr std::array signals{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
  static inline std::atomic<int> received = 0;

  std::array<struct sigaction, signals.size()> before_{};
};

// It takes over the descriptor, which is negative if it could not be opened.
void write_content(int opened, const OutputFile& file) {
  constexpr size_t piece_size = size_t{8} << 20;  // a signal can't interrupt a write to a disk
  require_success(opened >= 0);
  const boost::scope::unique_fd owner(opened);
  std::vector<std::string_view> pieces = file.body;
  pieces.insert(pieces.begin(), file.head);
  for (std::string_view rest : pieces) {
    while (!rest.empty()) {
      DeferredTermination::throw_if_signalled();
      const ssize_t count = write(opened, rest.data(), std::min(rest.size(), piece_size));
      require_success(count >= 0);
      rest.remove_prefix(count);
    }
  }
  // Pipes and devices have nothing to synchronise.
  require_success(fsync(opened) == 0 || errno == EINVAL || errno == EROFS);
}

int open_to_write(const fs::path& path) {
  DeferredTermination::throw_if_signalled();
  return open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
}

fs::path follow(const fs::path& link) { return link.parent_path() / fs::read_symlink(link); }

// Follows a link even if what it points to does not exist yet.
fs::path resolve(fs::path path) {
  while (fs::is_symlink(path)) path = follow(path);
  return fs::weakly_canonical(fs::absolute(path));
}

// The descriptor that a path stands for: 1 for "-", /dev/stdout and /dev/fd/1. Opening or replacing
// the file behind a descriptor would lose what the shell has already written to it.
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

int open_stream(const std::string& path) {
  const std::optional<int> descriptor = descriptor_named(path);
  return descriptor ? dup(*descriptor) : open_to_write(path);
}

// A new version of a file. It waits in a folder beside the file, so that renaming is atomic.
class Replacement {
 public:
  // `number` is unique among the replacements in the folder.
  Replacement(const OutputFile& file, fs::path target, const DraftFolder& folder, size_t number)
      : file_(file),
        target_(std::move(target)),
        new_(folder.path() / text(number, ".new")),
        old_(folder.path() / text(number, ".old")) {}

  const OutputFile& file() const { return file_; }

  void write() {
    existed_ = fs::exists(target_);
    // Renaming would replace a read-only file without complaint.
    require_success(!existed_ || access(target_.c_str(), W_OK) == 0);
    write_content(open_to_write(new_), file_);
    if (existed_) fs::permissions(new_, fs::status(target_).permissions());
  }

  // For undo().
  void keep_old() const {
    if (!existed_) return;
    std::error_code no_hard_links;
    fs::create_hard_link(target_, old_, no_hard_links);
    if (no_hard_links) fs::copy_file(target_, old_);
  }

  void commit() {
    fs::rename(new_, target_);
    is_committed_ = true;
  }

  void undo() const noexcept {
    if (!is_committed_) return;
    std::error_code ignored;
    if (existed_) {
      fs::rename(old_, target_, ignored);
    } else {
      fs::remove(target_, ignored);
    }
  }

 private:
  const OutputFile& file_;
  fs::path target_;
  fs::path new_;
  fs::path old_;
  bool existed_ = false;
  bool is_committed_ = false;
};

void commit_all(std::list<Replacement>& replacements) {
  try {
    for (Replacement& replacement : replacements) {
      naming(replacement.file(), [&] {
        DeferredTermination::throw_if_signalled();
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

  const DeferredTermination termination;
  std::map<fs::path, DraftFolder> folders;  // by their parents
  std::list<Replacement> replacements;
  std::vector<const OutputFile*> streams;
  std::set<fs::path> targets;
  for (const OutputFile& file : files) {
    naming(file, [&] {
      if (is_stream(file.path)) return streams.push_back(&file);
      require(!fs::is_directory(file.path) && fs::path(file.path).has_filename(), "can't write '",
              file.path, "': it names a directory");
      const fs::path target = resolve(file.path);
      require(targets.insert(target).second, "two outputs would go to '", file.path, '\'');
      const fs::path parent = target.parent_path();
      const DraftFolder& folder = folders.try_emplace(parent, parent).first->second;
      replacements.emplace_back(file, target, folder, targets.size()).write();
    });
  }
  for (const OutputFile* stream : streams) {
    naming(*stream, [&] { write_content(open_stream(stream->path), *stream); });
  }
  commit_all(replacements);
}

}  // namespace opdock::cli
