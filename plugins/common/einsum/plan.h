// An einsum or its gradient as a list of contractions between buffers. It knows no device or dtype.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/einsum/contraction.h"
#include "common/einsum/network.h"

namespace opdock::einsum {

enum class Storage {
  input,      // the operands, and after them the result's gradient
  output,     // the result, or the operands' gradients
  workspace,  // lasts for one call
  saved,      // goes from the forward pass to the gradient
};

// In elements, so that buffers of 4-byte elements start on a cache line.
inline constexpr int64_t buffer_alignment = 16;

struct Buffer {
  Storage storage;
  int64_t position;  // which input or output; otherwise an offset in elements
  int64_t elements;  // in the workspace or saved; rounded up to the alignment
};

struct Step {
  // Indices into Plan::buffers, which starts with the operands. `b` is -1 if there is none.
  int a;
  int b;
  int c;
  Contraction contraction;
  std::string equation;  // for people to read
};

struct Plan {
  std::vector<Buffer> buffers;
  // The outputs to fill with zeros before the first step.
  std::vector<int> cleared;
  std::vector<Step> steps;
  int64_t workspace_elements = 0;
  int64_t saved_elements = 0;
  // Of what is saved and where. A gradient may use what a forward plan with the same one has saved.
  uint64_t fingerprint = 0;
};

// With `saves`, the intermediate results are written to saved storage.
Plan plan_forward(const Network& network, bool saves);

// Computes only what the wanted gradients need. With `has_saved` it reads the forward's
// intermediate results, and otherwise computes them again.
Plan plan_gradient(const Network& network, bool has_saved);

}  // namespace opdock::einsum
