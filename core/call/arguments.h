// The first step of a call: the caller's values are made into what the schema says.
#pragma once

#include "core/schema/op_definition.h"
#include "core/value.h"

namespace opdock::core {

// Whether bind_arguments has nothing to do.
inline bool is_bound(const OpDefinition& op, Args args) {
  if (args.size() != op.args.size()) return false;
  for (size_t i = 0; i < args.size(); ++i) {
    const Type& type = *op.schema.args[i].type;
    const uint32_t given = args[i].type;
    if (given == type.value && !type.is_list) continue;
    const bool is_number = given >= OPDOCK_VALUE_BOOL && given <= OPDOCK_VALUE_COMPLEX;
    const bool fits = type.is_list ? given == OPDOCK_VALUE_LIST && type.is_tensor()
                                   : is_number && type.value == OPDOCK_VALUE_SCALAR;
    if (!fits && !(given == OPDOCK_VALUE_NONE && op.args[i].is_optional)) return false;
  }
  return true;
}

// Fills in defaults, widens numbers, and reads attributes that come as tensors.
Args bind_arguments(const OpDefinition& op, Args args, Arena& arena);

// Checks the types and ranges of bound arguments, whose tensors must be of `tensor_type`: TENSOR or
// META. It is apart from binding because a call that has a plan needs no check.
void check_arguments(const OpDefinition& op, Args args, uint32_t tensor_type);

}  // namespace opdock::core
