// The stack of a child process that has crashed, with the names and lines that addr2line finds.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "hosts/check/sandbox/guarded_memory.h"

namespace opdock::checker {

// Plain data, which the child writes and its parent reads.
class Backtrace {
 public:
  // Loads the unwinder, which a signal handler can't do.
  static void prepare();

  // For the handler of a signal that this instruction has raised. It leaves out the frames of the
  // checker and of libopdock.
  void record(uintptr_t instruction);

  // A line for each frame, the innermost first: "scale at demo.cc:12".
  std::string format() const;

 private:
  struct Frame {
    FixedText<512> file;
    uintptr_t offset;
  };

  std::array<Frame, 16> frames_;
  size_t count_ = 0;
};

}  // namespace opdock::checker
