// The commands that opdock-check serves. docs/reference/checks.md is the manual.
//
// Each part of this folder includes only those above it:
//
//   report/    the kinds of fault, warnings about the binary, and the report as text and as JSON
//   call/      the op under test, its arguments and results as plain data, and its Python reference
//   sandbox/   runs one kernel in a child process, between guard pages, on hostile schedules
//   cases/     chooses shapes, dtypes, attributes and values, and shrinks a case that fails
//   stages/    what is required of each call, and the passes that take all cases through that
//   op_check   checks one op and its backward ops, and goes on past each fault
#pragma once

#include "hosts/command/command_line.h"

namespace opdock::checker {

// `opdock check`: tests a plugin with no test written by its author. Gives the exit status.
int check_plugin(const cli::CheckOptions& options);

// `opdock bench`: times each kernel of an op on the same shapes.
void bench(const cli::BenchOptions& options);

}  // namespace opdock::checker
