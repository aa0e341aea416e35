// An op of another system, such as an ONNX node, run or inferred through its argument mapping.
#pragma once

#include "hosts/python/native/interpreter.h"

namespace opdock::python {

void define_foreign_op(nb::module_& module);

}  // namespace opdock::python
