#include "cpu/contraction/steps.h"

#include <algorithm>

namespace opdock::cpu {
namespace {

// In multiply-adds of float32: about 10 microseconds, which pays for handing work to a thread.
constexpr double least_work_per_thread = 1 << 18;

int useful_threads(const Contraction& step, DType dtype, int threads) {
  double work = static_cast<double>(step.multiply_adds()) * (dtype.is_complex() ? 2 : 1);
  for (const Side side : {&Axis::a, &Axis::b, &Axis::c}) {
    work += 8 * static_cast<double>(step.elements(side));
  }
  work *= static_cast<double>(dtype.size()) / 4;
  return static_cast<int>(std::clamp<double>(work / least_work_per_thread, 1, threads));
}

// Whether elements are used often enough to pay for packing them.
bool is_matrix_product(const Contraction& step) {
  if (!step.has_b) return false;
  const MatrixAxes axes(step.axes);
  const int64_t least = std::min({size_of(axes.m), size_of(axes.n), size_of(axes.k)});
  // A batch that lies innermost everywhere would have to be gathered and scattered.
  const bool is_interleaved = std::ranges::any_of(axes.batch, [](const Axis& axis) {
    return axis.a == 1 && axis.b == 1 && axis.c == 1 && axis.size >= 8;
  });
  return least > (is_interleaved ? 32 : 1);
}

}  // namespace

MatrixAxes::MatrixAxes(const Axes& axes) {
  for (const Axis& axis : axes) {
    (axis.is_summed() ? k : axis.b == 0 ? m : axis.a == 0 ? n : batch).push_back(axis);
  }
}

StepPointer tuned_step(const Contraction& step, DType dtype, int threads) {
  threads = useful_threads(step, dtype, threads);
  for (const auto attempt : {try_lane_batch, try_transpose, try_split_sum, try_onednn}) {
    if (StepPointer kernel = attempt(step, dtype, threads)) return kernel;
  }
  return (is_matrix_product(step) ? make_packed_product : make_sweep)(step, dtype, threads);
}

}  // namespace opdock::cpu
