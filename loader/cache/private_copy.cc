#include "loader/cache/private_copy.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <boost/dll/shared_library.hpp>
#include <filesystem>
#include <system_error>

#include "core/base/floating_point_guard.h"
#include "core/base/fork_safety.h"
#include "loader/elf/dynamic_linker.h"

namespace opdock::loader {
namespace {

namespace fs = std::filesystem;

// The directories that $ORIGIN stands for. If the file is a symbolic link, its libraries may be
// beside the link (in an installation) or beside the target (in a build tree), so both count.
std::vector<std::string> origins(const std::string& file) {
  std::error_code error;
  std::vector<std::string> directories = {fs::canonical(fs::path(file).parent_path(), error)};
  const std::string target = fs::canonical(file, error).parent_path();
  if (!error && target != directories.front()) directories.push_back(target);
  return directories;
}

ElfImage patch(const std::string& file, std::string bytes) {
  ElfImage image(std::move(bytes));
  image.weaken_unique_symbols();
  image.expand_origin(origins(file));
  return image;
}

// The result of make(), or nothing if it throws or has another digest.
std::optional<PrivateCopy> make_matching(const std::string& copy_digest, const auto& make) try {
  PrivateCopy copy = make();
  return copy.digest() == copy_digest ? std::optional(std::move(copy)) : std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

// For when the cache can't take a copy.
Descriptor write_to_memory(const std::string& file, std::string_view bytes) try {
  const std::string name(file_name(file).substr(0, 200));
  Descriptor memory(memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING));
  write_all(memory.get(), bytes);
  fcntl(memory.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW);
  return memory;
} catch (const std::system_error& error) {
  reject("no private copy can be made, in the cache or in memory: " + error.code().message());
}

class LoadedCopy {
 public:
  // For a copy in memory, `memory` is its descriptor and `path` is its name under /proc.
  LoadedCopy(std::string path, Descriptor memory)
      : path_(std::move(path)), memory_(std::move(memory)) {
    const core::FloatingPointGuard guard;
    std::error_code error;
    library_.load(path_, boost::dll::load_mode::rtld_now | boost::dll::load_mode::rtld_local,
                  error);
    if (error) throw Rejection(explain_linker_error(dlerror(), path_));
  }

  LoadedCopy(const LoadedCopy&) = delete;
  LoadedCopy& operator=(const LoadedCopy&) = delete;

  ~LoadedCopy() {
    const std::scoped_lock lock(core::loading_mutex());  // so that no fork comes in the middle
    const core::FloatingPointGuard guard;
    library_.unload();
    // The dynamic linker identifies a library by its path, which here holds the descriptor's
    // number. If the library could not be unloaded, the descriptor stays open so that no later copy
    // gets the same path.
    if (memory_.get() >= 0 && !loaded_file(path_).empty()) memory_.release();
  }

  const std::string& path() const { return path_; }
  OpdockPluginEntry entry() const {
    return &library_.get<decltype(opdock_plugin_init)>(entry_symbol);
  }

 private:
  std::string path_;
  Descriptor memory_;
  boost::dll::shared_library library_;
};

}  // namespace

std::vector<std::string> directories_from_origin(const std::string& file, std::string bytes) {
  const auto directories_of = [](const ElfImage& image) {
    std::vector<std::string> directories = image.search_path();
    for (const std::string& name : image.needed()) directories.emplace_back(directory_name(name));
    return directories;
  };
  ElfImage image(std::move(bytes));
  const std::vector<std::string> written = directories_of(image);
  image.expand_origin(origins(file));
  std::vector<std::string> expanded = directories_of(image);
  std::erase_if(expanded, [&](const auto& each) { return std::ranges::count(written, each) > 0; });
  return expanded;
}

PrivateCopy::PrivateCopy(std::string file, ElfImage image)
    : file_(std::move(file)), image_(std::move(image)), digest_(loader::digest(image_.bytes())) {}

PrivateCopy::PrivateCopy(std::string file, std::string bytes)
    : file_(std::move(file)),
      image_(patch(file_, std::move(bytes))),
      digest_(loader::digest(image_.bytes())) {}

std::optional<PrivateCopy> PrivateCopy::recover(const std::string& file, const Report& report,
                                                const Cache& cache) {
  auto copy = make_matching(report.copy_digest, [&] {
    return PrivateCopy(file, ElfImage(read_file(cache.copy_path(file, report.copy_digest)).bytes));
  });
  if (copy) {
    copy->is_from_cache_ = true;
    return copy;
  }
  // Under a lock, others may be able to write to the file, so only a cryptographic hash will do.
  return make_matching(report.copy_digest, [&] {
    std::string bytes = read_file(file).bytes;
    if (sha256(bytes) != report.sha256) reject("it has changed");
    return PrivateCopy(file, std::move(bytes));
  });
}

core::OpenLibrary PrivateCopy::open(const Cache& cache, bool never_unload) const {
  std::shared_ptr<LoadedCopy> loaded;
  const std::string path = cache.copy_path(file_, digest_);
  if (!path.empty() && (is_from_cache_ || cache.store(path, image_.bytes()))) {
    const Stamp stamp = stamp_of(path);
    try {
      loaded = std::make_shared<LoadedCopy>(path, Descriptor());
    } catch (const Rejection&) {
      // If the cache was deleted in the meantime, the failure is not the plugin's: load from
      // memory.
      if (stamp != Stamp{} && stamp_of(path) == stamp) throw;
    }
  }
  if (loaded == nullptr) {
    Descriptor memory = write_to_memory(file_, image_.bytes());
    // The path names the process ID, because a debugger would resolve /proc/self to itself.
    std::string name =
        text("/proc/", fs::read_symlink("/proc/self").native(), "/fd/", memory.get());
    loaded = std::make_shared<LoadedCopy>(std::move(name), std::move(memory));
  }

  for (const std::string& library : image_.needed()) pin(library);
  if (never_unload) pin(loaded->path());
  return {loaded->entry(), loaded};
}

}  // namespace opdock::loader
