// Calls of an op.
#pragma once

#include "hosts/python/native/op_handle.h"

namespace opdock::python {

void define_calls(nb::module_& module, nb::class_<OpHandle>& op);

}  // namespace opdock::python
