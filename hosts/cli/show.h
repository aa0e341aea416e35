// `opdock show`: all about one op.
#pragma once

#include <string>

#include "hosts/cli/plugins.h"

namespace opdock::cli {

struct ShowOptions {
  PluginOptions plugins;
  std::string op;
  bool json = false;
};

void show(const ShowOptions& options);

}  // namespace opdock::cli
