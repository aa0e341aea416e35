// Puts a Substitution between torch's dispatcher and its own kernels.
#pragma once

#include "hosts/python/native/interpreter.h"

namespace opdock::torch {

void define_substitution(nanobind::module_& module);

}  // namespace opdock::torch
