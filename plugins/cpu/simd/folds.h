// The vectorised loops of reductions.
#pragma once

#include <cstdint>

#include "cpu/simd/line.h"

namespace opdock::cpu {

struct Folds {
  float identity;
  // Folds `count` floats into `total`, and returns it.
  float (*along)(float total, Line x, int64_t count);
  // Folds x[i * stride + j] into totals[j], for each i below `rows` and j below `width`.
  void (*down)(float* totals, const float* x, int64_t stride, int64_t rows, int64_t width);
};

// Those for this processor.
const Folds& sum_folds();
const Folds& max_folds();

}  // namespace opdock::cpu
