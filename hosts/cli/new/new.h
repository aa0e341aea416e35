// `opdock new`: writes a small project with one op.
#pragma once

#include <string>

namespace opdock::cli {

struct NewOptions {
  std::string directory;  // its last part names the plugin
  bool with_cuda = false;
  bool with_yaml = false;
};

void new_project(const NewOptions& options);

}  // namespace opdock::cli
