// A Python function that says what an op should compute. hosts/python/opdock/_reference.py serves
// such functions on a socket, and describes the messages.
#pragma once

#include <vector>

#include "hosts/check/call/call.h"
#include "hosts/command/command_line.h"

namespace opdock::checker {

// Returns if a Python process serves this one. Otherwise it replaces this process with Python,
// which loads the functions and runs the program again.
void start_python_references(const std::vector<cli::Reference>& references, char** argv);

struct ReferenceResults {
  Results results;    // with no array for an output that the function leaves out
  bool leaves_range;  // NumPy has reported an overflow or underflow
};

// Calls `op.python_reference`, with floats widened to float64. Throws an Error if it raises one.
ReferenceResults call_python_reference(const OpUnderTest& op, const Call& call);

// The seconds that one call takes, on the call's own dtypes, in a loop of about `seconds`.
double time_python_reference(const OpUnderTest& op, const Call& call, double seconds);

}  // namespace opdock::checker
