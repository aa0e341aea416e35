// `opdock new`: writes a small project with one op.

#include <opdock/error.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>

#include "hosts/cli/commands.h"
#include "hosts/command/printable.h"

namespace opdock::cli {
namespace {

namespace fs = std::filesystem;

std::string plugin_name(const fs::path& directory) {
  const fs::path whole = fs::absolute(directory).lexically_normal();
  std::string name = (whole.has_filename() ? whole : whole.parent_path()).filename();
  std::ranges::replace(name, '-', '_');
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  require(std::isalpha(static_cast<unsigned char>(name[0])) != 0 &&
              std::ranges::all_of(name, is_allowed) && !name.ends_with('_'),
          "can't name a plugin '", name,
          "'; a name starts with a letter, and has only ASCII letters, digits, and _ or - between "
          "them");
  const auto refuse = [&](std::initializer_list<std::string_view> names, const char* reason) {
    require(std::ranges::count(names, name) == 0, "can't name a plugin '", name, "', as ", reason,
            "; try ", name, "_ops");
  };
  refuse({"all", "clean", "help", "install", "opdock", "package", "preinstall", "test"},
         "CMake or pip has another use for that name");
  refuse({"collective", "compat", "cpu", "cuda", "standard"},
         "it would take the place of opdock's own plugin of that name");
  return name;
}

// A line that starts with @yaml@ or @cpp@, or then @cuda@ or @cpu@, is only for that kind of
// project.
std::string expand(const fs::path& path, const std::string& name, const NewOptions& options) {
  const std::pair<std::string_view, bool> conditions[] = {{"@yaml@", options.with_yaml},
                                                          {"@cpp@", !options.with_yaml},
                                                          {"@cuda@", options.with_cuda},
                                                          {"@cpu@", !options.with_cuda}};
  constexpr std::string_view placeholder = "@NAME@";
  std::ifstream file(path);
  require(file.good(), "can't read ", path.string(), "; reinstall opdock");
  std::string content;
  for (std::string line; std::getline(file, line);) {
    bool is_kept = true;
    for (const auto& [mark, holds] : conditions) {
      if (!line.starts_with(mark)) continue;
      line.erase(0, mark.size());
      is_kept &= holds;
    }
    for (size_t at = 0; (at = line.find(placeholder, at)) != std::string::npos; at += name.size()) {
      line.replace(at, placeholder.size(), name);
    }
    if (is_kept) content += line + '\n';
  }
  return content;
}

}  // namespace

void new_project(const NewOptions& options) {
  require(!options.directory.empty(), "the project needs a name");
  const fs::path directory = options.directory;
  const std::string name = plugin_name(directory);
  require(!fs::exists(directory) || (fs::is_directory(directory) && fs::is_empty(directory)),
          options.directory, " is already there, and is not an empty directory");

  std::map<std::string, std::string> templates{{".gitignore", "gitignore"},
                                               {"CMakeLists.txt", "CMakeLists.txt"},
                                               {"README.md", "README.md"},
                                               {"pyproject.toml", "pyproject.toml"}};
  if (options.with_yaml) {
    templates[name + ".yaml"] = "ops.yaml";
    templates[name + ".cc"] = "kernels.cc";
  } else {
    templates[name + (options.with_cuda ? ".cu" : ".cc")] = "formula.cc";
  }
  if (options.with_yaml && options.with_cuda) {
    templates[name + "_cuda.cu"] = "cuda.cu";
    templates[name + "_cuda.h"] = "cuda.h";
  }
  const fs::path source = fs::path(find_prefix()) / "share/opdock/template";
  std::map<std::string, std::string> contents;
  for (const auto& [file, from] : templates)
    contents[file] = expand(source / (from + ".in"), name, options);

  std::error_code error;
  fs::create_directories(directory, error);
  require(!error, "can't create ", options.directory, ": ", error.message());
  for (const auto& [file, content] : contents) {
    const fs::path path = directory / file;
    require(static_cast<bool>(std::ofstream(path) << content << std::flush), "can't write ",
            path.string());
    std::cout << "wrote " << path.string() << '\n';
  }
  std::cout << "\nTo build and check it:\n  cd " << shell_quoted(options.directory)
            << "\n  cmake -B build && cmake --build build\n  opdock check build/" << name
            << ".so\n";
}

}  // namespace opdock::cli
