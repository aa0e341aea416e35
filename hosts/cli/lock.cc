// `opdock lock`: the plugin files that a host would use without a lock, with their SHA-256.

#include <opdock/host.h>

#include <filesystem>

#include "hosts/cli/commands.h"
#include "hosts/command/output_files.h"
#include "hosts/command/runtime/plugins.h"

namespace opdock::cli {
namespace {

// A host that follows a lock drops every plugin that is missing from it.
void require_nothing_left_out(const Runtime& runtime) {
  std::string lines;
  for (const OpdockFileInfo* file : runtime.files()) {
    const bool is_rejected =
        file->status == OPDOCK_STATUS_REJECTED &&
        (file->kind == OPDOCK_FILE_PLUGIN || file->kind == OPDOCK_FILE_DIRECTORY);
    if (!is_rejected && !is_missing_directory(*file)) continue;
    lines += text("\n  ", file->path, ": ", file->cause, *file->remedy != '\0' ? "; " : "",
                  file->remedy);
  }
  if (!lines.empty())
    fail(ErrorCode::bad_plugin, "no lock was written, as it would leave out:", lines);
}

}  // namespace

void lock(const LockOptions& options) {
  PluginOptions plugins = options.plugins;
  plugins.ignores_lock = true;  // or a lock could never be renewed
  plugins.for_diagnosis = true;
  const Runtime runtime = open_runtime(plugins);
  require_nothing_left_out(runtime);

  const std::string path = options.output.empty() ? "-" : options.output;
  const bool is_stream = path == "-" || std::filesystem::is_other(path) || path == "/dev/stdout";
  const std::string directory = std::filesystem::absolute(path).parent_path();
  Outputs holder(1);
  OpdockValue& lock = holder.values()[0];
  check(opdock_runtime_format_lock(runtime.raw(), is_stream ? nullptr : directory.c_str(), &lock));
  write_all_or_none({{path, {lock.as.string.data, lock.as.string.size}}});
}

}  // namespace opdock::cli
