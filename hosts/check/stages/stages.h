// The stages of a check. Each starts from a baseline, runs the kernel again with something changed,
// and throws a Fault for what it finds. docs/reference/checks.md lists the faults of each.
#pragma once

#include "hosts/check/stages/baseline.h"

namespace opdock::checker {

// memory.cc
void check_memory(const Baseline& baseline);
void check_shapes(const Baseline& baseline);

// variations.cc
void check_strides(const Baseline& baseline);
// A race shows only by chance, so a case that is meant to reproduce one gets more `rounds`.
void check_threads(const Baseline& baseline, int rounds);
void check_outputs(const Baseline& baseline);

// agreement.cc
void check_agreement(const Baseline& baseline);
// Throws an Error if the Python reference raises one.
void check_python_agreement(const Baseline& baseline);
// The kernel that others are compared with: the CPU kernel of the lowest priority that fits the
// call, from the op's own plugin if that has one, and for fixed dtypes if there is one.
// Null if no CPU kernel fits.
const Kernel* find_reference(Runner& runner, const OpUnderTest& op, const Call& call);

// gradient.cc. Gives whether finite differences have confirmed any element. At extreme values
// they are too coarse for more than to show that a gradient should be finite.
bool check_gradient(const Baseline& baseline, bool is_extreme);

// sharding.cc
void check_sharding(const Baseline& baseline);

}  // namespace opdock::checker
