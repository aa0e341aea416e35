// Meshes and distributed tensors, for opdock.dist.
#pragma once

#include <opdock/c_api/distributed.h>

#include "hosts/python/native/interpreter.h"

namespace opdock::python {

inline bool is_distributed(const OpdockTensor& tensor) {
  return tensor.kind == OPDOCK_KIND_DISTRIBUTED;
}

void define_distributed(nb::module_& module);

}  // namespace opdock::python
