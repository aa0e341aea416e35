// The runtime that a subcommand works with.
#pragma once

#include <string>
#include <vector>

namespace opdock {
class Runtime;
}

namespace opdock::cli {

struct PluginOptions {
  std::vector<std::string> paths;  // files and directories; files win, and then the first
  bool isolated = false;
  int threads = 0;  // 0 leaves the choice to the runtime
  bool verbose = false;
  bool for_diagnosis = false;  // rejected files are probed again, and not warned of
};

// Its warnings go to stderr, and if `verbose` all its messages.
Runtime open_runtime(const PluginOptions& options);

}  // namespace opdock::cli
