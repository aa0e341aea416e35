// The types that a schema can give an argument.
#pragma once

#include <opdock/abi.h>

#include <string_view>

#include "core/schema/scanner.h"

namespace opdock::core {

struct Type {
  std::string_view name;  // "Tensor[]", "Scalar(int)"
  uint32_t value;         // OPDOCK_VALUE_*; for a list, its items'
  bool is_list = false;
  bool takes_tensor = false;  // a caller may pass a tensor that holds the value
  bool is_narrow = false;     // its integers fit 32 bits

  bool is_tensor() const { return value == OPDOCK_VALUE_TENSOR; }
};

// The result lives forever, and equal types have one address.
const Type& parse_type(Scanner& scanner);

}  // namespace opdock::core
