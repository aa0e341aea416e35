// A contraction as calls of a column-major GEMM, with the copies that its strides force. All of it
// is plain data, made without a GPU.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/einsum/contraction.h"

namespace opdock::cuda {

enum class Transform { none, transpose, adjoint };

// As it is stored: element (i, j) of batch item t lies at i + j * leading + t * batch_stride.
struct Matrix {
  Transform transform = Transform::none;
  int64_t leading = 0;
  int64_t batch_stride = 0;
};

// c[m, n] = a[m, k] b[k, n], after the transforms of a and b.
struct Gemm {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  int64_t batch = 1;
  Matrix a;
  Matrix b;
  Matrix c;
};

struct GemmPlan {
  // Whether the contraction's b is this plan's a, and its a this plan's b.
  bool is_swapped = false;
  // An operand with a copy is first moved to a temporary, and a result with one is moved out of a
  // temporary. Each copy goes from its a strides to its c strides.
  std::optional<einsum::Contraction> copy_a;
  std::optional<einsum::Contraction> copy_b;
  std::optional<einsum::Contraction> copy_c;
  // It runs once for each position of the loops.
  Gemm gemm;
  std::vector<einsum::Axis> loops;
  double seconds = 0;  // an estimate, to compare plans by
};

// The arithmetic that a plan is for.
struct Arithmetic {
  int64_t element_bytes;
  double multiply_adds_per_second;
};

// The ways to run a simplified contraction, fastest first. There is none unless m, n and k each
// have an axis, and both operands have all of k's.
std::vector<GemmPlan> plan_gemms(const einsum::Contraction& step, const Arithmetic& arithmetic);

// The estimate for a sweep, to compare with those of the plans. It wins for tiny matrices, which
// leave most of a GEMM's tile empty.
double sweep_seconds(const einsum::Contraction& step, const Arithmetic& arithmetic);

}  // namespace opdock::cuda
