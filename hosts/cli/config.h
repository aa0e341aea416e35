// `opdock config`: the flags and paths with which to build against this installation.
#pragma once

#include <string>

namespace opdock::cli {

struct ConfigOptions {
  bool cflags = false;
  bool compile_flags = false;
  bool link_flags = false;
  bool host_flags = false;
  bool prefix = false;
};

// The installation's directory.
std::string find_prefix();

void config(const ConfigOptions& options);

}  // namespace opdock::cli
