#include "hosts/command/runtime/plugins.h"

#include <cstdio>
#include <filesystem>

#include "hosts/command/printable.h"

namespace opdock::cli {
namespace {

void print_message(void* /*user*/, int32_t level, const char* message) {
  std::fprintf(stderr, "opdock: %s%s\n", level >= OPDOCK_LOG_WARNING ? "warning: " : "",
               printable_lines(message).c_str());
}

void print_warning(void* user, int32_t level, const char* message) {
  if (level >= OPDOCK_LOG_WARNING) print_message(user, level, message);
}

}  // namespace

Runtime open_runtime(const PluginOptions& options) {
  // A bad file in a directory is a warning, and one that the user names is an error.
  std::vector<const char*> directories;
  std::vector<const char*> files;
  for (const std::string& path : options.paths) {
    std::error_code ignored;
    (std::filesystem::is_directory(path, ignored) ? directories : files).push_back(path.c_str());
  }
  uint32_t flags = options.isolated ? OPDOCK_RUNTIME_ISOLATED : 0;
  if (options.for_diagnosis) flags |= OPDOCK_RUNTIME_RETRY_REJECTED;
  const auto terse_log = options.for_diagnosis ? nullptr : print_warning;
  Runtime runtime({
      .struct_size = sizeof(OpdockRuntimeOptions),
      .flags = flags,
      .directories = directories.data(),
      .directory_count = directories.size(),
      .threads = options.threads,
      .log = options.verbose ? print_message : terse_log,
      .lock = options.ignores_lock ? "" : nullptr,
  });
  // A file that is loaded later takes precedence, so the first one is loaded last.
  for (auto file = files.rbegin(); file != files.rend(); ++file) runtime.load(*file);
  return runtime;
}

}  // namespace opdock::cli
