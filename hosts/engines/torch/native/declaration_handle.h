// A Declaration as an object of Python's.
#pragma once

#include "hosts/python/native/interpreter.h"

namespace opdock::torch {

void define_declaration(nanobind::module_& module);

}  // namespace opdock::torch
