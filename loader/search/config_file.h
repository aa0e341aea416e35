// The configuration file, which is INI. docs/reference/configuration.md lists its keys.
#pragma once

#include <string_view>

#include "loader/search/settings.h"

namespace opdock::loader {

// Reads the file settings.config_file into the settings. An error names the file, and the line or
// key.
void read_config_file(Settings& settings);

// The text of a configuration or lock file, without any byte order mark. An error names no file.
std::string read_text_file(const std::string& path);

// `name` is the key or variable that an error should name.
int parse_thread_count(std::string_view name, std::string_view value);

}  // namespace opdock::loader
