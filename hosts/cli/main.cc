// The `opdock` command. It serves most commands itself, through the C API alone.

#include <opdock/c_api/names.h>
#include <opdock/host.h>

#include "hosts/cli/commands.h"

namespace opdock::cli {
namespace {

struct Dispatcher {
  char** argv;

  void operator()(const RunOptions& options) const { run(options); }
  void operator()(const InferOptions& options) const { infer(options); }
  void operator()(const ListOptions& options) const { list(options); }
  void operator()(const ShowOptions& options) const { show(options); }
  void operator()(const NewOptions& options) const { new_project(options); }
  void operator()(const DoctorOptions& options) const { doctor(options); }
  void operator()(const LockOptions& options) const { lock(options); }
  void operator()(const ConfigOptions& options) const { config(options); }
  void operator()(const CheckOptions& /*options*/) const { hand_over(checker, argv); }
  void operator()(const BenchOptions& /*options*/) const { hand_over(checker, argv); }
  void operator()(const GenOptions& /*options*/) const { hand_over(generator, argv); }

  void operator()(const UnknownCommand& command) const try {
    check(opdock_error_unknown_name("command", command.word.c_str(), command.known.data(),
                                    command.known.size()));
  } catch (const Error& error) {
    throw UsageError(error.what());
  }

  static constexpr const char* checker = "../libexec/opdock/opdock-check";
  static constexpr const char* generator = "../libexec/opdock/opdock-gen";
};

}  // namespace
}  // namespace opdock::cli

int main(int argc, char** argv) {
  using namespace opdock::cli;
  return run_program(argc, argv, [&](const Command& command) {
    std::visit(Dispatcher{argv}, command);
    return 0;
  });
}
