// The command line of `opdock`. CLI11 is slow to compile, so this file alone includes it: each
// subcommand is a plain function of a struct of options, and fails by throwing.
#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>
#include <memory>

#include "hosts/cli/config.h"
#include "hosts/cli/gen/gen.h"

namespace opdock::cli {
namespace {

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

// Has `command` call `action`, and returns the options for its flags to fill in.
template <class Options>
Options& bind_action(CLI::App& command, void (*action)(const Options&)) {
  const auto options = std::make_shared<Options>();
  command.callback([options, action] { action(*options); });
  return *options;
}

void add_gen(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("gen", "Write a plugin's entry and C++ API from YAML");
  GenOptions& options = bind_action(command, generate);
  command.add_option("files", options.files, "The ops' definitions")->type_name("YAML")->required();
  command.add_option("-o,--output", options.directory, "Where to write")
      ->type_name("DIR")
      ->required();
  command.add_option("--name", options.name, "The plugin's name; else the first file's");
  command.add_option("--plugin-version", options.version, "The plugin's version, such as 1.0.0");
  CLI::Option* name_space =
      command.add_option("--namespace", options.name_space, "The ops' namespace; else the name");
  command.add_flag("--global-namespace", options.is_global, "Put the ops in no namespace")
      ->excludes(name_space);
  command.add_option("--api-namespace", options.api_namespace,
                     "The C++ namespace of the API; else the name");
}

void add_config(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("config", "Print the flags that build a plugin or host");
  ConfigOptions& options = bind_action(command, config);
  CLI::App& choice = *command.add_option_group("What to print")->require_option(1);
  choice.add_flag("--cflags", options.cflags, "To compile and link a plugin in one command");
  choice.add_flag("--compile-flags", options.compile_flags, "To compile alone, with -c");
  choice.add_flag("--link-flags", options.link_flags, "To link a plugin from objects");
  choice.add_flag("--host-flags", options.host_flags, "To build a program that calls ops");
  choice.add_flag("--prefix", options.prefix, "The installation, for CMAKE_PREFIX_PATH");
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Builds, inspects and runs tensor operators.", "opdock");
  app.set_version_flag("--version", "opdock " OPDOCK_VERSION);
  app.require_subcommand(0, 1);
  add_gen(app);
  add_config(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : exit_usage;
  }
  if (!app.get_subcommands().empty()) return 0;
  std::cerr << app.help();
  return exit_usage;
}

}  // namespace
}  // namespace opdock::cli

int main(int argc, char** argv) {
  try {
    const int status = opdock::cli::parse_and_run(argc, argv);
    if (std::cout.flush()) return status;
    std::cerr << "opdock: can't write to standard output\n";
  } catch (const std::exception& error) {
    std::cerr << "opdock: " << error.what() << '\n';
  }
  return opdock::cli::exit_failure;
}
