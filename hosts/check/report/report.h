// What a check has found, for people and for programs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "hosts/check/report/fault.h"

namespace opdock::checker {

struct Finding {
  Fault fault;
  std::string op;
  std::string kernel;  // empty if the fault is not a kernel's
  std::string input;
  std::string command;    // a command line that reproduces the fault
  std::string backtrace;  // of a crash, with a line for each frame
};

enum class Status { passed, failed, not_checked };

struct OpReport {
  std::string name;
  Status status = Status::passed;
  size_t cases = 0;
  size_t kernels = 0;
  std::vector<std::string> gaps;  // what was not checked, and why
};

struct Warning {
  std::string kind;
  std::string message;
};

struct Report {
  std::string plugin;
  uint64_t seed = 0;
  std::vector<OpReport> ops;
  std::vector<Finding> findings;
  std::vector<Warning> warnings;

  // Failed if any op has a fault. Otherwise not checked, if that holds for any op.
  Status status() const;
};

// Each ends with a newline.
std::string format_op(const OpReport& op, size_t name_width);
std::string format_conclusion(const Report& report);
std::string format_json(const Report& report);

}  // namespace opdock::checker
