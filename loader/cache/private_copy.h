// A build may overwrite a plugin's file at any moment, which would crash a process that has it
// mapped. So the host and the probe load a private copy of the file.
#pragma once

#include <optional>
#include <string>

#include "core/registry/plugin.h"
#include "loader/cache/cache.h"
#include "loader/elf/image.h"

namespace opdock::loader {

inline constexpr const char* entry_symbol = "opdock_plugin_init";

// The directories in which the plugin `file`, with these bytes, looks for libraries through
// $ORIGIN.
std::vector<std::string> directories_from_origin(const std::string& file, std::string bytes);

// Failures throw a Rejection.
class PrivateCopy {
 public:
  // Patches the bytes of the plugin `file`. The same bytes at the same path give the same copy.
  PrivateCopy(std::string file, std::string bytes);
  // Finds the copy that was probed in the cache, or else makes it again if the file is unchanged.
  static std::optional<PrivateCopy> recover(const std::string& file, const Report& report,
                                            const Cache& cache);

  const ElfImage& image() const { return image_; }
  const std::string& digest() const { return digest_; }
  bool is_from_cache() const { return is_from_cache_; }

  // Loads the copy from the cache if it can be stored there, and otherwise from memory. The
  // libraries that it needs are never unloaded, because their threads may outlive the plugin, as
  // OpenMP's do.
  core::OpenLibrary open(const Cache& cache, bool never_unload) const;

 private:
  PrivateCopy(std::string file, ElfImage image);

  std::string file_;
  ElfImage image_;
  std::string digest_;
  bool is_from_cache_ = false;
};

}  // namespace opdock::loader
