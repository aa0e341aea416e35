#include "hosts/cli/gen/gen.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include "hosts/cli/gen/api_code.h"
#include "hosts/cli/gen/cpp_text.h"
#include "hosts/cli/gen/library.h"
#include "hosts/cli/gen/plugin_code.h"
#include "hosts/cli/output_files.h"
#include "hosts/cli/printable.h"
#include "hosts/cli/usage_error.h"

namespace opdock::cli {
namespace {

namespace fs = std::filesystem;

void check_api_namespace(std::string_view name_space) {
  core::Scanner scanner(name_space, "API's namespace");
  do {
    const std::string_view name = scanner.expect_name("a name");
    require(name == "opdock" || !gen::is_reserved(name), "the API's namespace can't be ", name,
            ", which C++ has taken");
  } while (scanner.take("::"));
  scanner.expect_end();
}

gen::Library empty_library(const GenOptions& options) try {
  require(!options.files.empty() || !options.compat_files.empty(),
          "name a YAML file of ops, or one of renames after --compat");
  std::string name = options.name;
  if (name.empty()) {
    name = fs::path((options.files.empty() ? options.compat_files : options.files).front()).stem();
    std::ranges::replace_if(name, [](char c) { return c == '-' || c == '.' || c == ' '; }, '_');
  }
  require(core::is_identifier(name), "the plugin's name \"", name,
          "\" is not an identifier; choose one with --name");
  const std::string& name_space = options.name_space.empty() ? name : options.name_space;
  require(core::is_identifier(name_space), "the namespace \"", name_space,
          "\" is not an identifier");
  const std::string api = options.api_namespace.empty() ? name + "_api" : options.api_namespace;
  check_api_namespace(api);
  return {name, options.version, options.is_global ? "" : name_space, api, options.is_fused};
} catch (const Error& error) {
  throw UsageError(error.what());
}

bool is_unchanged(const OutputFile& file) {
  std::ostringstream old;
  old << std::ifstream(file.path).rdbuf();
  return old.view() == file.head;
}

}  // namespace

void generate(const GenOptions& options) {
  gen::Library library = empty_library(options);
  library.compat.dialect = options.dialect;
  gen::Report report;
  gen::read_files(options.files, library, report);
  gen::read_compat_files(options.compat_files, library, report);
  std::cerr << printable_lines(report.warnings());

  const std::string start = fs::path(options.directory) / library.name;
  std::vector<OutputFile> files{{start + "_ops.h", gen::write_declarations(library)},
                                {start + "_plugin.cc", gen::write_registration(library)},
                                {start + "_api.h", gen::write_api(library)}};
  // A file that keeps its date makes nothing recompile.
  std::erase_if(files, is_unchanged);
  std::error_code error;
  fs::create_directories(options.directory, error);
  require(!error, "can't make the directory '", options.directory, "': ", error.message());
  write_all_or_none(files);
}

}  // namespace opdock::cli
