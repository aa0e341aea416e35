// `opdock lock`: the plugin files that a host would use without a lock, with their SHA-256.

#include <opdock/host.h>

#include <filesystem>
#include <iostream>

#include "hosts/cli/commands.h"
#include "hosts/command/output_files.h"
#include "hosts/command/printable.h"
#include "hosts/command/runtime/plugins.h"

namespace opdock::cli {

void lock(const LockOptions& options) {
  PluginOptions plugins = options.plugins;
  plugins.ignores_lock = true;  // or a lock could never be renewed
  const Runtime runtime = open_runtime(plugins);
  for (const OpdockFileInfo* file : runtime.files()) {
    if (!is_missing_directory(*file)) continue;
    std::cerr << "opdock: warning: " << printable(file->path) << ": " << file->cause << '\n';
  }

  const std::string path = options.output.empty() ? "-" : options.output;
  const bool is_stream = path == "-" || std::filesystem::is_other(path) || path == "/dev/stdout";
  const std::string directory = std::filesystem::absolute(path).parent_path();
  Outputs holder(1);
  OpdockValue& lock = holder.values()[0];
  check(opdock_runtime_format_lock(runtime.raw(), is_stream ? nullptr : directory.c_str(), &lock));
  write_all_or_none({{path, {lock.as.string.data, lock.as.string.size}}});
}

}  // namespace opdock::cli
