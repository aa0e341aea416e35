#include "loader/cache/first_use.h"

#include <map>
#include <system_error>

#include "loader/cache/private_copy.h"
#include "loader/elf/dynamic_linker.h"

namespace opdock::loader {
namespace {

// A library as it was when it was loaded for a plugin.
struct PinnedLibrary {
  Stamp stamp;
  std::string digest;  // empty if it is the system's, or too large to hash at a first call
};

// By path.
std::map<std::string, PinnedLibrary>& pinned_libraries() {
  static auto* const libraries = new std::map<std::string, PinnedLibrary>();
  return *libraries;
}

std::string digest_if_small(const Library& library) try {
  constexpr uint64_t size_limit = 4 << 20;
  if (!library.is_bundled || library.stamp.size > size_limit) return {};
  return digest(read_file(library.path).bytes);
} catch (const std::system_error&) {
  return {};
}

// An update of a Kubernetes ConfigMap, for one, makes a new file of each library, changed or not.
bool is_copy_of(const Library& library, const PinnedLibrary& pinned) {
  return !pinned.digest.empty() && library.stamp.identity() != pinned.stamp.identity() &&
         digest_if_small(library) == pinned.digest;
}

// A new hard link or a chmod changes a file's stamp too, but not its bytes.
bool is_rewritten(const std::string& path, const Stamp& before) {
  Stamp now = stamp_of(path);
  now.changed_ns = before.changed_ns;
  return now != before;
}

// Returns a problem if `loaded`, the file that this process has under the library's name, differs
// from the library that the plugin got in its probe.
Problem find_clash(const Library& library, const std::string& loaded) {
  const auto pinned = pinned_libraries().find(loaded);
  const bool is_pinned = pinned != pinned_libraries().end();
  if (is_pinned && is_copy_of(library, pinned->second)) return {};
  if (is_pinned && is_rewritten(loaded, pinned->second.stamp)) {
    return {text("its library ", loaded, " has changed, but a process keeps the one it has loaded"),
            "restart the program"};
  }
  if (!library.is_bundled || have_same_bytes(loaded, library.path)) return {};
  return {text("SONAME clash: it needs ", file_name(library.path), " from ", library.path,
               ", but gets the one that this process has, from ", loaded),
          "if they don't agree, give one another SONAME, or link it statically"};
}

// Rejects the plugin if a library that it bundles clashes with one that was loaded for another
// plugin, or for an older build of this plugin. A clash over a library of the system or the host is
// only returned, for a warning, because libraries with one SONAME promise to be compatible.
Problem check_libraries(const Report& report) {
  Problem tolerated;
  for (const Library& library : report.libraries) {
    const std::string loaded = loaded_file(std::string(file_name(library.path)));
    const Problem clash = loaded.empty() ? Problem{} : find_clash(library, loaded);
    if (clash && library.is_bundled && pinned_libraries().contains(loaded)) throw Rejection(clash);
    if (!tolerated) tolerated = clash;
  }
  return tolerated;
}

}  // namespace

std::optional<core::OpenLibrary> open_as_probed(const std::string& file, const Report& report,
                                                const CacheSettings& settings,
                                                core::Runtime& runtime) {
  if (!libraries_are_unchanged(report)) return std::nullopt;
  const Cache cache(settings);
  const std::optional<PrivateCopy> copy = PrivateCopy::recover(file, report, cache);
  if (!copy) return std::nullopt;

  const Problem clash = check_libraries(report);
  std::vector<Library> newly_loaded = report.libraries;
  std::erase_if(newly_loaded, [](const Library& each) { return !loaded_file(each.path).empty(); });
  core::OpenLibrary library;
  try {
    library = copy->open(cache, report.starts_threads);
  } catch (const Rejection& rejection) {
    if (!clash) throw;
    reject(text(rejection.problem().cause, ", because ", clash.cause), clash.remedy);
  }
  if (clash) runtime.warn_once(text(file, ": ", clash.message()));
  for (const Library& each : newly_loaded) {
    pinned_libraries().try_emplace(each.path, PinnedLibrary{each.stamp, digest_if_small(each)});
  }
  if (!copy->is_from_cache()) cache.trim();
  return library;
}

}  // namespace opdock::loader
