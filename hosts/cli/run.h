// `opdock run`: calls an op on .npy files.
#pragma once

#include <string>
#include <vector>

#include "hosts/cli/plugins.h"

namespace opdock::cli {

struct RunOptions {
  PluginOptions plugins;
  std::string op;
  std::vector<std::string> arguments;  // NAME=VALUE
  std::vector<std::string> outputs;    // FILE or NAME=FILE
  bool profile = false;
  std::string trace;
};

void run(const RunOptions& options);

}  // namespace opdock::cli
