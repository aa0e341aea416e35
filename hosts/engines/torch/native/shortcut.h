// Lets a call from Python skip the autograd kernel when no gradient is recorded. That kernel is
// written in Python, and so costs more than the rest of a small call.
#pragma once

#include "hosts/python/native/runtime_handle.h"

namespace opdock::torch {

void define_shortcut(nanobind::module_& module);

}  // namespace opdock::torch
