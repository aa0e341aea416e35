// The plan of a kernel that passes over each row several times, but reads it only once: a team
// takes a row, and keeps it in shared memory.
#pragma once

#include <opdock/cuda.h>

#include <cstdint>

#include "cuda/indexing.h"
#include "cuda/reduction/teams.h"

namespace opdock::cuda {

// A row-major tensor [outer, length, step], whose rows run along the middle axis.
struct RowShape {
  int64_t outer;
  int64_t length;
  int64_t step;
};

// With the axes from `first` up to `end` in the middle.
RowShape row_shape(const TensorView& x, int first, int end);

struct Rows {
  // For a kernel that keeps `inputs` tensors, of which x is the first, and reads or writes the
  // `others` in packs too.
  Rows(const Context& ctx, const TensorView& x, const RowShape& shape, int inputs,
       Span<const void* const> others);

  int64_t count;
  int64_t length;
  Divider step;
  Teams teams;
  // How many packs of each input a thread keeps. Any more are read again in every pass.
  int slots;
  // Whether every pack is whole, aligned and kept, which halves a thread's instructions.
  bool are_plain;
  int shared_bytes;
  int most_shared_bytes;  // that this GPU gives a block
};

}  // namespace opdock::cuda
