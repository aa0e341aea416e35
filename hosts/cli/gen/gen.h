// `opdock gen`: writes a plugin's registration and a C++ API from ops that are defined in YAML.
#pragma once

#include <string>
#include <vector>

namespace opdock::cli {

struct GenOptions {
  std::vector<std::string> files;
  std::vector<std::string> compat_files;  // in the form of op_compat.yaml
  std::string dialect = "paddle";         // whose ops those rename
  std::string directory;
  std::string name;  // else that of the first file
  std::string version = "0.0.0";
  std::string name_space;  // else the name
  bool is_global = false;
  std::string api_namespace;  // else NAME_api
  bool is_fused = false;
};

void generate(const GenOptions& options);

}  // namespace opdock::cli
