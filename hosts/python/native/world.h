// c_api/collectives.h, for opdock.dist.
#pragma once

#include "hosts/python/native/interpreter.h"

namespace opdock::python {

void define_world(nb::module_& module);

}  // namespace opdock::python
