// Inference, with the arithmetic on symbols left to Python.
#pragma once

#include "hosts/python/native/op_handle.h"

namespace opdock::python {

void define_inference(nb::module_& module, nb::class_<OpHandle>& op);

}  // namespace opdock::python
