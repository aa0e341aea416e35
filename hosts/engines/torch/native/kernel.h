// A call of an op, from and to the stack of a kernel in torch's dispatcher.
#pragma once

#include <opdock/c_api.h>
#include <opdock/value.h>

#include <string>
#include <vector>

#include "hosts/engines/torch/native/shim.h"

namespace opdock::torch {

// How the torch schema that a Declaration writes lies on the stack.
struct Signature {
  struct Arg {
    std::string name;
    uint32_t type;  // OPDOCK_VALUE_*, of the items if it is a list
    bool is_list;
    bool is_optional;
    bool is_written;
    bool is_empty_if_none;
    bool is_dtype_name;
  };
  enum class Role {
    skipped,
    in_place,
    returned,
    // Returned if a bool after the op's arguments asks for it. A list has a bool for each item, or
    // none to ask for all, and is returned without the others.
    masked
  };
  struct Output {
    std::string name;
    Role role;
    bool is_list;
    int32_t alias;  // the argument that is returned for it, reshaped unless it is written; or -1
  };

  OpdockRuntime* runtime;
  std::string name;
  std::vector<Arg> args;
  std::vector<Arg> masks;
  std::vector<Output> outputs;
  bool copies;  // whether it writes to copies of the arguments
};

// Consumes the arguments on `stack`, and leaves the results there unless it throws. An argument of
// the type SCALAR is not read from the stack, but from its place in `scalars`.
void run_kernel(const OpdockOp* op, const Signature& signature, Word* stack,
                Span<const Value> scalars = {});

}  // namespace opdock::torch
