// The command line of `opdock`, which three programs share:
//
//   bin/opdock                    run, infer, list, show, new, doctor, lock and config (hosts/cli)
//   libexec/opdock/opdock-check   check and bench (hosts/check)
//   libexec/opdock/opdock-gen     gen (hosts/gen)
//
// Each program reads the whole command line. If the command is another program's, it hands over to
// that program with the same arguments.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

namespace opdock::cli {

struct PluginOptions {
  std::vector<std::string> paths;  // files win over directories, and earlier paths over later ones
  bool isolated = false;
  int threads = 0;  // 0 leaves the choice to the runtime
  bool verbose = false;
  bool for_diagnosis = false;  // rejected files are probed again, without a warning
  bool ignores_lock = false;
};

struct RunOptions {
  PluginOptions plugins;
  std::string op;
  std::vector<std::string> arguments;  // NAME=VALUE
  std::vector<std::string> outputs;    // FILE or NAME=FILE
  bool profile = false;
  std::string trace;
};

struct InferOptions {
  PluginOptions plugins;
  std::string op;
  std::vector<std::string> arguments;  // NAME=VALUE
};

struct ListOptions {
  PluginOptions plugins;
  std::string part;  // of the names to list
  bool json = false;
  bool mappings = false;
};

struct ShowOptions {
  PluginOptions plugins;
  std::string op;
  bool json = false;
};

struct NewOptions {
  std::string directory;  // its last part names the plugin
  bool with_cuda = false;
  bool with_yaml = false;
};

struct DoctorOptions {
  PluginOptions plugins;
  bool json = false;
};

struct LockOptions {
  PluginOptions plugins;
  std::string output;  // empty for standard output
};

struct ConfigOptions {
  bool cflags = false;
  bool compile_flags = false;
  bool link_flags = false;
  bool host_flags = false;
  bool prefix = false;
};

// "OP=FILE.py:FUNCTION": a Python function that computes what the op should.
struct Reference {
  std::string op;
  std::string function;  // FILE.py:FUNCTION

  std::string word() const { return op + '=' + function; }
};

struct CheckOptions {
  PluginOptions plugins;
  std::string file;
  std::vector<std::string> words;  // ops, and NAME=VALUE as for `run`
  std::vector<std::string> cases;
  std::vector<std::string> skipped_stages;
  std::vector<Reference> references;
  uint64_t seed = 0;
  double time_limit = 10;
  bool no_fork = false;
  bool json = false;
};

struct BenchOptions {
  PluginOptions plugins;
  std::string op;
  std::vector<std::string> arguments;  // NAME=VALUE
  double seconds = 0.25;               // for each kernel
  std::vector<Reference> references;
};

struct GenOptions {
  std::vector<std::string> files;
  std::vector<std::string> compat_files;  // in the form of op_compat.yaml
  std::string dialect = "paddle";         // the engine whose names the compat files give
  std::string directory;
  std::string name;  // empty for the first file's name
  std::string version = "0.0.0";
  std::string name_space;  // empty for the plugin's name
  bool is_global = false;
  std::string api_namespace;  // empty for NAME_api
  bool is_fused = false;
};

// A first word that names no command.
struct UnknownCommand {
  std::string word;
  std::vector<const char*> known;
};

using Command = std::variant<RunOptions, InferOptions, ListOptions, ShowOptions, NewOptions,
                             DoctorOptions, LockOptions, ConfigOptions, CheckOptions, BenchOptions,
                             GenOptions, UnknownCommand>;

// A mistake in the command line itself, whatever the files and plugins hold. The exit status is 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The whole of a main(). It answers --help and wrong usage itself. Otherwise it calls `execute`,
// which gives the exit status or throws, and it prints what is thrown.
int run_program(int argc, char** argv, const std::function<int(const Command&)>& execute);

// Replaces this process with another of the programs. `path` is relative to this program's folder,
// so that an installation can be moved.
[[noreturn]] void hand_over(const char* path, char** argv);

}  // namespace opdock::cli
