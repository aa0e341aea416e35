// The runtime that a command works with.
#pragma once

#include <opdock/host.h>

#include "hosts/command/command_line.h"

namespace opdock::cli {

// The runtime's warnings go to stderr, and if `verbose` all its messages.
Runtime open_runtime(const PluginOptions& options);

// Whether it is a directory that somebody has named, and that does not exist.
inline bool is_missing_directory(const OpdockFileInfo& file) {
  return file.kind == OPDOCK_FILE_DIRECTORY && file.status == OPDOCK_STATUS_ABSENT &&
         *file.cause != '\0';
}

}  // namespace opdock::cli
