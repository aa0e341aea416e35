// The ops of several YAML files, which together make one plugin.
#pragma once

#include <string>
#include <vector>

#include "hosts/cli/gen/entry.h"
#include "hosts/cli/gen/report.h"

namespace opdock::gen {

struct Library {
  std::string name;
  std::string version;
  std::string name_space;
  std::vector<Entry> entries;
};

// The ops that the core accepts; the report gets the others. Locations point into `paths`.
std::vector<Entry> read_entries(const std::vector<std::string>& paths, std::string_view name_space,
                                Report& report);

}  // namespace opdock::gen
