// What all sides of the benchmark share: the op's arithmetic, and the loop that times a call.
#pragma once

#include <chrono>
#include <cstdint>

// Each side exports functions that calls.py finds by name: they make `count` calls, and give the
// nanoseconds of one, or -1 if the answer is wrong.
#define TIMED extern "C" __attribute__((visibility("default"))) double

inline void scale_rows(const float* x, const float* w, double bias, float* out, int64_t count,
                       int64_t columns) {
  for (int64_t row = 0; row < count; row += columns) {
    for (int64_t j = 0; j < columns; ++j)
      out[row + j] = x[row + j] * w[j] + static_cast<float>(bias);
  }
}

inline void scale_rows_grad(const float* x, const float* w, const float* out_grad, float* x_grad,
                            float* w_grad, int64_t count, int64_t columns) {
  for (int64_t j = 0; j < columns; ++j) w_grad[j] = 0;
  for (int64_t row = 0; row < count; row += columns) {
    for (int64_t j = 0; j < columns; ++j) {
      x_grad[row + j] = out_grad[row + j] * w[j];
      w_grad[j] += out_grad[row + j] * x[row + j];
    }
  }
}

// `call` computes 2 * 3 + 1.
template <class Call>
double time_calls(int64_t count, const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < count; ++i) {
    if (call() != 7) return -1;
  }
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  return time.count() / static_cast<double>(count);
}
