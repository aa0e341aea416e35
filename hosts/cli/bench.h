// `opdock bench`: times each kernel of an op on the same shapes.
#pragma once

#include <string>
#include <vector>

#include "hosts/cli/plugins.h"

namespace opdock::cli {

struct BenchOptions {
  PluginOptions plugins;
  std::string op;
  std::vector<std::string> arguments;  // NAME=VALUE
  double seconds = 0.25;               // for each kernel
};

void bench(const BenchOptions& options);

}  // namespace opdock::cli
