// What a child process is doing, in memory that its parent can still read when it has crashed.
#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "hosts/check/call/call.h"
#include "hosts/check/sandbox/backtrace.h"
#include "hosts/check/sandbox/conditions.h"
#include "hosts/check/sandbox/guarded_memory.h"

namespace opdock::checker {

// A finding lists a tensor's elements if there are at most this many.
constexpr int64_t most_values_shown = 16;

// The pointers are valid in the parent too, because it described the ops before it forked.
struct ChildState {
  std::atomic<uint64_t> call_count = 0;        // the child hangs if this stands still
  std::atomic<bool> waits_for_python = false;  // which is no hang, however long it takes

  int case_index = -1;           // -1 while cases are being generated
  FixedText<1 << 16> candidate;  // the call being tried, while cases are being generated
  const OpUnderTest* tested_op = nullptr;
  Stage stage = Stage::memory;

  // The latest call. It may be of another op than `tested_op`, as when the gradient stage calls the
  // backward op.
  const OpUnderTest* called_op = nullptr;
  const Kernel* kernel = nullptr;
  Conditions conditions;
  FixedText<1 << 12> input;

  // Left by the signal handler.
  struct Crash {
    int signal = 0;
    int code = 0;
    uintptr_t address = 0;
    bool is_write = false;
    bool is_near_buffer = false;
    BufferInfo buffer;
  } crash;
  Backtrace backtrace;
};

// The one ChildState, which the process shares with all its children.
ChildState& child_state();

// Tells the parent process what is about to run.
void publish_call(const OpUnderTest& op, const Kernel* kernel, const Conditions& conditions = {});

// A fault, with what the child was doing when it happened.
struct Failure {
  Fault fault;
  const OpUnderTest* tested_op;
  Stage stage;
  const OpUnderTest* called_op;
  const Kernel* kernel;
  std::string input;
  Backtrace backtrace;
  std::optional<size_t> case_index;  // absent while cases are being generated
  Call call;                         // the case, which is a call of the first op of the chain
};

// Reads the state of the child that has just ended with this fault. A crash, hang or stray access
// under a varied condition is reported as that condition's fault: a crash with transposed inputs
// becomes `ignored-strides`.
Failure read_failure(Fault fault);

}  // namespace opdock::checker
