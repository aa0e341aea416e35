// `opdock infer`: prints the shapes and dtypes of an op's outputs, without running it.
#pragma once

#include <string>
#include <vector>

#include "hosts/cli/plugins.h"

namespace opdock::cli {

struct InferOptions {
  std::string op;
  std::vector<std::string> arguments;  // NAME=VALUE
  PluginOptions plugins;
};

void infer(const InferOptions& options);

}  // namespace opdock::cli
