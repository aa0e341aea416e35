// `opdock list`: the ops in the plugin directories.
#pragma once

#include <string>

#include "hosts/cli/plugins.h"

namespace opdock::cli {

struct ListOptions {
  PluginOptions plugins;
  std::string part;  // of the names to list
  bool json = false;
  bool mappings = false;
};

void list(const ListOptions& options);

}  // namespace opdock::cli
