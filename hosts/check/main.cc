// opdock-check: the program behind `opdock check` and `opdock bench`.

#include "hosts/check/call/python_reference.h"
#include "hosts/check/commands.h"

int main(int argc, char** argv) {
  using namespace opdock;
  return cli::run_program(argc, argv, [&](const cli::Command& command) {
    if (const auto* options = std::get_if<cli::CheckOptions>(&command)) {
      checker::start_python_references(options->references, argv);
      return checker::check_plugin(*options);
    }
    const auto* options = std::get_if<cli::BenchOptions>(&command);
    if (options == nullptr) cli::hand_over("../../bin/opdock", argv);
    checker::start_python_references(options->references, argv);
    checker::bench(*options);
    return 0;
  });
}
