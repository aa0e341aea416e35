// CLI11 is slow to compile, so this file alone includes it, for all three programs.
#include "hosts/command/command_line.h"

#include <opdock/error.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstring>
#include <exception>
#include <filesystem>
#include <iostream>
#include <memory>
#include <optional>

#include "hosts/command/printable.h"

namespace opdock::cli {
namespace {

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;
constexpr int max_threads = 4096;

// Gives the options for the flags of `command` to fill in. They go to `chosen` if it is chosen.
template <class Options>
Options& bind_options(CLI::App& command, std::optional<Command>& chosen) {
  const auto options = std::make_shared<Options>();
  command.callback([options, &chosen] { chosen = *options; });
  return *options;
}

// A flag that takes one word each time. Bound to the vector, CLI11 would split "[a,b]" in two.
CLI::Option* add_repeated(CLI::App& command, const std::string& name,
                          std::vector<std::string>& words, const std::string& help) {
  const auto add = [&words](const std::string& word) { words.push_back(word); };
  return command.add_option_function<std::string>(name, add, help)->trigger_on_parse();
}

void add_plugin_flags(CLI::App& command, PluginOptions& options) {
  add_repeated(command, "-p,--plugin", options.paths, "A plugin file or directory to use first")
      ->type_name("PATH");
  command.add_flag("--isolated", options.isolated, "Use no plugins but those given with -p");
  command.add_flag("-v,--verbose", options.verbose, "Print all log messages, not only warnings");
}

void add_threads_flag(CLI::App& command, PluginOptions& options) {
  command.add_option("--threads", options.threads, "How many threads kernels may use")
      ->check(CLI::Range(1, max_threads).description(""));
}

CLI::Option* add_reference_flag(CLI::App& command, std::vector<Reference>& references,
                                const std::string& help) {
  const auto add = [&references](const std::string& word) {
    const size_t equals = word.find('=');
    if (equals == 0 || word.find(':', equals) == std::string::npos) {
      throw CLI::ValidationError("--reference", "write OP=FILE.py:FUNCTION, not " + word);
    }
    references.push_back({word.substr(0, equals), word.substr(equals + 1)});
  };
  return command.add_option_function<std::string>("--reference", add, help)
      ->type_name("OP=FILE.py:FUNCTION");
}

void add_run(CLI::App& app, std::optional<Command>& chosen) {
  CLI::App& command = *app.add_subcommand("run", "Call an op on .npy, .npz or .safetensors files");
  auto& options = bind_options<RunOptions>(command, chosen);
  command.add_option("op", options.op, "The op's full name")->type_name("")->required();
  command
      .add_option("arguments", options.arguments,
                  "Such as x=a.npy w=model.safetensors:name axis=1 sections=2,-1")
      ->type_name("NAME=VALUE");
  add_repeated(command, "-o,--output", options.outputs, "A file for each output; else a summary")
      ->type_name("[NAME=]FILE");
  add_plugin_flags(command, options.plugins);
  add_threads_flag(command, options.plugins);
  command.add_flag("--profile", options.profile, "Print each kernel and hidden copy to stderr");
  command.add_option("--trace", options.trace, "Write them as a Chrome trace")->type_name("FILE");
  command.usage("opdock run [OPTIONS] OP [NAME=VALUE...]");
  command.footer("Example: opdock run einsum x=a.npy,b.npy 'equation=ij,jk->ik' -o out.npy");
}

void add_infer(CLI::App& app, std::optional<Command>& chosen) {
  CLI::App& command = *app.add_subcommand("infer", "Print the shapes that a call would give");
  auto& options = bind_options<InferOptions>(command, chosen);
  command.add_option("op", options.op, "The op's full name")->type_name("")->required();
  command.add_option("arguments", options.arguments, "As for run, or x=float32[batch,?,6]")
      ->type_name("NAME=VALUE");
  add_plugin_flags(command, options.plugins);
  command.usage("opdock infer [OPTIONS] OP [NAME=VALUE...]");
  command.footer("Example: opdock infer split 'x=float32[batch, 6]' sections=2,-1 axis=1");
}

void add_list(CLI::App& app, std::optional<Command>& chosen) {
  CLI::App& command = *app.add_subcommand("list", "List the ops in the plugin directories");
  auto& options = bind_options<ListOptions>(command, chosen);
  command.add_option("part", options.part, "List only the names that contain this");
  CLI::Option* json =
      command.add_flag("--json", options.json, "Print a JSON array, with all that `show` knows");
  command.add_flag("--mappings", options.mappings, "List the foreign ops that have mappings")
      ->excludes(json);
  add_plugin_flags(command, options.plugins);
}

void add_show(CLI::App& app, std::optional<Command>& chosen) {
  CLI::App& command = *app.add_subcommand("show", "Print an op's schema, rule and kernels");
  auto& options = bind_options<ShowOptions>(command, chosen);
  command.add_option("op", options.op, "The op's full name")->type_name("")->required();
  command.add_flag("--json", options.json, "Print a JSON object");
  add_plugin_flags(command, options.plugins);
}

void add_new(CLI::App& app, std::optional<Command>& chosen) {
  CLI::App& command = *app.add_subcommand("new", "Write a small project with one op");
  auto& options = bind_options<NewOptions>(command, chosen);
  command.add_option("name", options.directory, "Its directory, which names the plugin")
      ->type_name("")
      ->required();
  command.add_flag("--cuda", options.with_cuda, "With kernels for NVIDIA GPUs too");
  command.add_flag("--yaml", options.with_yaml, "Declare the ops in YAML");
}

void add_check(CLI::App& app, std::optional<Command>& chosen) {
  CLI::App& command = *app.add_subcommand("check", "Test a plugin's ops, with no test to write");
  auto& options = bind_options<CheckOptions>(command, chosen);
  command.add_option("file", options.file, "The plugin")->type_name("")->required();
  command.add_option("ops", options.words, "Only these ops; for one, also arguments as for `run`")
      ->type_name("");
  command.add_option("--seed", options.seed, "For other shapes and values; 0 unless given");
  add_repeated(command, "--case", options.cases,
               "Only this call, such as 'x=float32[2, 3], axis=1'");
  add_repeated(command, "--skip", options.skipped_stages, "Leave out a stage, such as gradient")
      ->type_name("STAGE");
  command
      .add_option("--timeout", options.time_limit, "After which one call hangs; 10 unless given")
      ->type_name("SECONDS")
      ->check(CLI::Range(1e-3, 1e6).description(""));
  add_reference_flag(command, options.references, "A NumPy function that the op must agree with")
      ->trigger_on_parse();
  command.add_flag("--no-fork", options.no_fork, "Run kernels in this process, for a debugger");
  command.add_flag("--json", options.json, "Print a JSON object, and progress to stderr");
  add_plugin_flags(command, options.plugins);
  command.usage("opdock check [OPTIONS] PLUGIN.so [OP...] [NAME=VALUE...]");
  command.footer("The exit status is 1 for a fault, and 3 if an op could not be checked.");
}

void add_bench(CLI::App& app, std::optional<Command>& chosen) {
  CLI::App& command = *app.add_subcommand("bench", "Time each kernel of an op on the same shapes");
  auto& options = bind_options<BenchOptions>(command, chosen);
  command.add_option("op", options.op, "The op's full name")->type_name("")->required();
  command
      .add_option("arguments", options.arguments, "As for `run`, or shapes: 'x=float32[64, 768]'")
      ->type_name("NAME=VALUE");
  command
      .add_option("--seconds", options.seconds, "How long to time each kernel; 0.25 unless given")
      ->check(CLI::Range(1e-3, 1e6).description(""));
  add_reference_flag(command, options.references, "A NumPy function to time beside the kernels");
  add_plugin_flags(command, options.plugins);
  add_threads_flag(command, options.plugins);
  command.usage("opdock bench [OPTIONS] OP [NAME=VALUE...]");
  command.footer("Example: opdock bench softmax 'x=[64, 768]' axis=-1, for all dtypes");
}

void add_gen(CLI::App& app, std::optional<Command>& chosen) {
  CLI::App& command = *app.add_subcommand("gen", "Write a plugin's entry and C++ API from YAML");
  auto& options = bind_options<GenOptions>(command, chosen);
  command.add_option("files", options.files, "The ops' definitions")->type_name("YAML");
  add_repeated(command, "--compat", options.compat_files, "Foreign names, as in op_compat.yaml")
      ->type_name("YAML");
  command.add_option("--dialect", options.dialect, "Whose names those are; else paddle");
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
                     "The C++ namespace of the API; else NAME_api");
  command.add_flag("--fused", options.is_fused,
                   "Put only the ops with support_dygraph_mode: true in the API");
}

void add_doctor(CLI::App& app, std::optional<Command>& chosen) {
  CLI::App& command =
      *app.add_subcommand("doctor", "Say what became of each plugin file, and what to do about it");
  auto& options = bind_options<DoctorOptions>(command, chosen);
  command.add_flag("--json", options.json, "Print a JSON object, as for a readiness probe");
  add_plugin_flags(command, options.plugins);
}

void add_lock(CLI::App& app, std::optional<Command>& chosen) {
  CLI::App& command =
      *app.add_subcommand("lock", "List the plugin files in use, with their SHA-256");
  auto& options = bind_options<LockOptions>(command, chosen);
  command.add_option("-o,--output", options.output, "The lock file; else standard output")
      ->type_name("FILE");
  add_plugin_flags(command, options.plugins);
  command.footer("With OPDOCK_LOCK=FILE, every host then loads those files and no others.");
}

void add_config(CLI::App& app, std::optional<Command>& chosen) {
  CLI::App& command = *app.add_subcommand("config", "Print the flags that build a plugin or host");
  auto& options = bind_options<ConfigOptions>(command, chosen);
  command.require_option(1);
  command.add_flag("--cflags", options.cflags, "To compile and link a plugin in one command");
  command.add_flag("--compile-flags", options.compile_flags, "To compile alone, with -c");
  command.add_flag("--link-flags", options.link_flags, "To link a plugin from objects");
  command.add_flag("--host-flags", options.host_flags, "To build a program that calls ops");
  command.add_flag("--prefix", options.prefix, "The installation, for CMAKE_PREFIX_PATH");
}

// An empty value most likely comes from a shell variable that is not set. A call may be empty.
void refuse_empty_values(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    if (option->get_positional() || option->get_expected_max() == 0) continue;
    if (option->check_lname("case")) continue;
    option->check([](const std::string& word) { return word.empty() ? "it is empty" : ""; });
  }
}

// Nothing if the first word is a command, as it must be.
std::optional<UnknownCommand> find_unknown_command(const CLI::App& app, std::string_view word) {
  UnknownCommand unknown{std::string(word)};
  for (const CLI::App* command : app.get_subcommands({})) {
    if (command->get_name() == word) return std::nullopt;
    unknown.known.push_back(command->get_name().c_str());
  }
  return unknown;
}

int report_wrong_usage(const CLI::App& app, std::string_view cause) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  std::cerr << "opdock: " << printable(cause) << "\nFor more, run: opdock "
            << (chosen.empty() ? "" : chosen.front()->get_name() + ' ') << "--help\n";
  return exit_usage;
}

int parse_and_execute(int argc, char** argv, const std::function<int(const Command&)>& execute) {
  CLI::App app("Builds, inspects and runs tensor operators.", "opdock");
  app.set_version_flag("--version", "opdock " OPDOCK_VERSION);
  app.require_subcommand(0, 1);
  std::optional<Command> chosen;
  for (const auto add : {add_run, add_infer, add_list, add_show, add_new, add_check, add_bench,
                         add_gen, add_doctor, add_lock, add_config}) {
    add(app, chosen);
  }
  for (CLI::App* command : app.get_subcommands({})) refuse_empty_values(*command);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const std::optional<UnknownCommand> unknown = find_unknown_command(app, argv[1]);
    if (!unknown) return report_wrong_usage(app, error.what());
    if (unknown->word.starts_with('-')) {
      return report_wrong_usage(app, "a command must come before " + unknown->word);
    }
    chosen = *unknown;
  }
  if (!chosen) {
    std::cerr << app.help();
    return exit_usage;
  }
  try {
    return execute(*chosen);
  } catch (const UsageError& error) {
    return report_wrong_usage(app, error.what());
  }
}

}  // namespace

int run_program(int argc, char** argv, const std::function<int(const Command&)>& execute) {
  try {
    const int status = parse_and_execute(argc, argv, execute);
    if (std::cout.flush()) return status;
    std::cerr << "opdock: can't write to standard output\n";
  } catch (const std::exception& error) {
    std::cerr << "opdock: " << printable_lines(error.what()) << '\n';
  }
  return exit_failure;
}

void hand_over(const char* path, char** argv) {
  const std::string program =
      (std::filesystem::canonical("/proc/self/exe").parent_path() / path).lexically_normal();
  execv(program.c_str(), argv);
  fail(ErrorCode::not_found, "can't run ", program, ": ", std::strerror(errno),
       "; reinstall opdock");
}

}  // namespace opdock::cli
