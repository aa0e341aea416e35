// The native half of opdock.Profile.
#pragma once

#include "hosts/python/native/interpreter.h"

namespace opdock::python {

void define_profiler(nb::module_& module);

}  // namespace opdock::python
