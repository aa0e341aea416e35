// Puts a Substitution between torch's dispatcher and its own kernels.
#pragma once

#include "hosts/python/native/interpreter.h"

namespace opdock::python::torch {

void define_substitution(nb::module_& module);

}  // namespace opdock::python::torch
