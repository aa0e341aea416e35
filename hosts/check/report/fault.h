// What can be wrong with an op, and the stages of a check that look for it.
#pragma once

#include <array>
#include <string>
#include <string_view>

namespace opdock::checker {

enum class FaultKind {
  out_of_bounds_read,
  out_of_bounds_write,
  unwritten_output,
  old_contents,
  uninitialised_memory,
  changed_input,
  undeclared_read,
  wrong_shape,
  forbidden_call,
  changed_float_mode,
  refused_example,
  crash,
  hang,
  earlier_call,
  ignored_strides,
  thread_dependence,
  race,
  shared_state,
  wrong_in_place,
  disagreement,
  wrong_gradient,
  wrong_sharding,
  wrong_linearity,
};

// As reports spell them, in the order above.
constexpr std::array<std::string_view, 23> fault_names{"out-of-bounds-read",
                                                       "out-of-bounds-write",
                                                       "unwritten-output",
                                                       "old-contents",
                                                       "uninitialised-memory",
                                                       "changed-input",
                                                       "undeclared-read",
                                                       "wrong-shape",
                                                       "forbidden-call",
                                                       "changed-float-mode",
                                                       "refused-example",
                                                       "crash",
                                                       "hang",
                                                       "earlier-call",
                                                       "ignored-strides",
                                                       "thread-dependence",
                                                       "race",
                                                       "shared-state",
                                                       "wrong-in-place",
                                                       "disagreement",
                                                       "wrong-gradient",
                                                       "wrong-sharding",
                                                       "wrong-linearity"};

inline std::string_view name_of(FaultKind kind) { return fault_names[static_cast<size_t>(kind)]; }

inline bool is_stray_access(FaultKind kind) {
  return kind == FaultKind::out_of_bounds_read || kind == FaultKind::out_of_bounds_write;
}

// A stage throws a Fault. The ChildState says which op and kernel it is about.
struct Fault {
  FaultKind kind;
  std::string message;
  std::string expected;  // "out[2] = 1.5"; empty where there are no values to show
  std::string actual;
};

// Causes come before their symptoms: a kernel that reads past its input has no meaningful gradient.
// `extremes` has no faults of its own: it takes extreme values through the other stages.
enum class Stage {
  memory,
  history,
  strides,
  threads,
  outputs,
  agreement,
  gradient,
  sharding,
  extremes
};

constexpr std::array<std::string_view, 9> stage_names{"memory",   "history",  "strides",
                                                      "threads",  "outputs",  "agreement",
                                                      "gradient", "sharding", "extremes"};

}  // namespace opdock::checker
