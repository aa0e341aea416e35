// How the vectorised routines in this folder see their inputs.
#pragma once

#include <cstdint>

namespace opdock::cpu {

// Consecutive floats, or one float that stands for all of them.
struct Line {
  const float* data;
  bool repeats = false;

  Line from(int64_t offset) const { return {repeats ? data : data + offset, repeats}; }
};

// Floats that lie at other steps are collected in a buffer, this many at a time.
constexpr int64_t gather_capacity = 256;

// `count` floats at even steps as a line. Steps of 0 and 1 need no buffer, and allow any count.
inline Line line_of(const float* data, int64_t step, int64_t count, float* buffer) {
  if (step == 0 || step == 1) return {data, step == 0};
  for (int64_t i = 0; i < count; ++i) buffer[i] = data[i * step];
  return {buffer};
}

}  // namespace opdock::cpu
