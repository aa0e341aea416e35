#include "hosts/cli/gen/gen.h"

#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include "hosts/cli/gen/library.h"
#include "hosts/cli/gen/plugin_code.h"

namespace opdock::cli {
namespace {

namespace fs = std::filesystem;

void write_if_changed(const fs::path& path, const std::string& content) {
  std::ostringstream old;
  old << std::ifstream(path).rdbuf();
  if (old.view() == content) return;
  require(!(std::ofstream(path) << content << std::flush).fail(), "can't write ", path.string());
}

}  // namespace

void generate(const GenOptions& options) {
  gen::Library library{options.name, options.version};
  if (library.name.empty()) library.name = fs::path(options.files.front()).stem();
  if (!options.is_global) {
    library.name_space = options.name_space.empty() ? library.name : options.name_space;
  }
  gen::Report report;
  library.entries = gen::read_entries(options.files, library.name_space, report);
  std::cerr << report.warnings();

  const fs::path directory = options.directory;
  fs::create_directories(directory);
  write_if_changed(directory / (library.name + "_ops.h"), gen::write_declarations(library));
  write_if_changed(directory / (library.name + "_plugin.cc"), gen::write_registration(library));
}

}  // namespace opdock::cli
