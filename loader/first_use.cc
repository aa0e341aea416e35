#include "loader/first_use.h"

#include <map>

#include "loader/linker.h"
#include "loader/private_copy.h"

namespace opdock::loader {
namespace {

// The libraries that plugins have brought into this process, by path, as they were then.
std::map<std::string, Stamp>& pinned_libraries() {
  static auto* const libraries = new std::map<std::string, Stamp>();
  return *libraries;
}

// Whether the plugin would get another library here than it got in its probe. That is no reason to
// refuse it, as the host's own build of a library often serves as well.
Problem find_clash(const Report& report) {
  for (const Library& library : report.libraries) {
    const std::string name(file_name(library.path));
    const std::string loaded = library.is_bundled ? loaded_file(name) : "";
    if (loaded.empty()) continue;
    const auto pinned = pinned_libraries().find(loaded);
    if (pinned != pinned_libraries().end() && pinned->second != stamp_of(loaded)) {
      return {
          text("its library ", loaded, " has changed, but a process keeps the one it has loaded"),
          "restart the program"};
    }
    if (!have_same_bytes(loaded, library.path)) {
      return {text("SONAME clash: it needs ", name, " from ", library.path,
                   ", but gets the one that this process has, from ", loaded),
              "if they don't agree, give one another SONAME, or link it statically"};
    }
  }
  return {};
}

}  // namespace

std::optional<core::OpenLibrary> open_as_probed(const std::string& file, const Report& report,
                                                const Settings& settings, core::Runtime& runtime) {
  if (!libraries_are_unchanged(report)) return std::nullopt;
  const Cache cache(settings.cache);
  const std::optional<PrivateCopy> copy = PrivateCopy::recover(file, report.copy_digest, cache);
  if (!copy) return std::nullopt;

  const Problem clash = find_clash(report);
  core::OpenLibrary library;
  try {
    library = copy->open(cache, report.starts_threads);
  } catch (const Rejection& rejection) {
    if (!clash) throw;
    reject(text(rejection.problem().cause, ", because ", clash.cause), clash.remedy);
  }
  if (clash) runtime.warn_once(text(file, ": ", clash.message()));
  for (const Library& each : report.libraries)
    pinned_libraries().try_emplace(each.path, each.stamp);
  if (!copy->is_from_cache()) cache.trim();
  return library;
}

}  // namespace opdock::loader
