// Kernels in torch's dispatcher, each registered once with opdock's op behind it.
#pragma once

#include "hosts/python/native/interpreter.h"

namespace opdock::torch {

void define_slots(nanobind::module_& module);

}  // namespace opdock::torch
