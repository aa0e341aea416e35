// How the vectorised routines in this folder see their inputs.
#pragma once

namespace opdock::cpu {

// Consecutive floats, or one float that stands for all of them.
struct Line {
  const float* data;
  bool repeats = false;
};

}  // namespace opdock::cpu
