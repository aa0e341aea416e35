// A GEMM takes one stride for each of m, n, k and the batch. Axes that can't be merged into those
// either become loops of calls, or are made to fit by a copy. Each of the eight choices of what to
// copy is tried with either operand on the left, and priced.
#include "cuda/contraction/gemm_plan.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

namespace opdock::cuda {
namespace {

using einsum::Axis;
using einsum::Contraction;
using Side = int64_t Axis::*;
using Sides = std::vector<Side>;

// Axes, from outer to inner, that the GEMM takes for one.
using Run = std::vector<Axis>;
using Runs = std::vector<Run>;

// Round figures for a data-centre GPU. Only their ratios matter.
constexpr double launch_seconds = 4e-6;
constexpr double bytes_per_second = 2.5e12;
constexpr double processors = 128;
constexpr double swept_terms_per_second = 5e11;

// Axes that only c has count as batch axes.
struct Roles {
  explicit Roles(const Contraction& step) {
    for (const Axis& axis : step.axes) {
      const bool is_batch = (axis.a == 0) == (axis.b == 0);
      (axis.is_summed() ? k : is_batch ? batch : axis.a != 0 ? m : n).push_back(axis);
    }
  }

  std::vector<Axis> batch;
  std::vector<Axis> m;
  std::vector<Axis> n;
  std::vector<Axis> k;
};

int64_t size_of(const std::vector<Axis>& axes) {
  int64_t size = 1;
  for (const Axis& axis : axes) size *= axis.size;
  return size;
}

Axis merged(const Run& run) {
  Axis axis = run.back();
  axis.size = size_of(run);
  return axis;
}

// The longest runs that every tensor in `kept` crosses in even steps. Axes come in the memory order
// of the first of `leaders` that has them.
Runs runs_of(std::vector<Axis> axes, const Sides& kept, const Sides& leaders) {
  for (auto side = leaders.rbegin(); side != leaders.rend(); ++side) {
    std::ranges::stable_sort(axes, std::greater(),
                             [&](const Axis& axis) { return std::abs(axis.**side); });
  }
  Runs runs;
  for (const Axis& axis : axes) {
    const auto breaks = [&](Side side) {
      const int64_t outer = runs.back().back().*side;
      // A copy has any strides that we like, but only the axes of its source.
      if (std::ranges::count(kept, side) == 0) return (outer == 0) != (axis.*side == 0);
      return outer != axis.size * axis.*side;
    };
    if (runs.empty() || std::ranges::any_of(leaders, breaks)) runs.emplace_back();
    runs.back().push_back(axis);
  }
  return runs;
}

int64_t finest_stride(const std::vector<Axis>& axes, Side side) {
  int64_t finest = INT64_MAX;
  for (const Axis& axis : axes) {
    if (axis.*side != 0) finest = std::min(finest, std::abs(axis.*side));
  }
  return finest;
}

// One choice of the runs that make the matrices.
struct Arrangement {
  Run m;
  Run n;
  Run k;
  Runs others;  // the last is the batch

  // Gives one tensor new strides with no gaps, and returns the copy from the old to the new.
  Contraction pack(Side side, Run& inner, Run& outer) {
    Contraction copy;
    int64_t stride = 1;
    const auto place = [&](Run& run) {
      for (auto axis = run.rbegin(); axis != run.rend(); ++axis) {
        if ((*axis).*side == 0) continue;
        copy.axes.push_back({.size = axis->size, .a = (*axis).*side, .c = stride});
        (*axis).*side = stride;
        stride *= axis->size;
      }
    };
    place(inner);
    place(outer);
    std::for_each(others.rbegin(), others.rend(), place);
    return copy;
  }

  // An operand keeps its finest axis innermost, which makes the cheapest copy. But only what is
  // transposed can be conjugated.
  Contraction pack_operand(Side side, Run& rows, Run& columns, bool is_conjugated) {
    const bool transposes =
        is_conjugated || finest_stride(columns, side) < finest_stride(rows, side);
    return (transposes ? pack(side, columns, rows) : pack(side, rows, columns)).simplified();
  }

  Contraction pack_result() {
    Contraction copy = pack(&Axis::c, m, n);
    for (Axis& axis : copy.axes) std::swap(axis.a, axis.c);
    return copy.simplified();
  }
};

std::optional<Matrix> matrix_of(Side side, const Axis& rows, const Axis& columns, const Axis& batch,
                                bool is_conjugated) {
  const auto is_stored = [&](const Axis& inner, const Axis& outer) {
    return inner.*side == 1 && outer.*side >= inner.size && batch.*side >= 0 &&
           std::max(outer.*side, outer.size) <= INT32_MAX;
  };
  if (is_stored(columns, rows)) {
    return Matrix{is_conjugated ? Transform::adjoint : Transform::transpose, rows.*side,
                  batch.*side};
  }
  if (is_conjugated || !is_stored(rows, columns)) return std::nullopt;
  return Matrix{Transform::none, columns.*side, batch.*side};
}

double copy_seconds(const std::optional<Contraction>& copy, const Arithmetic& arithmetic) {
  if (!copy) return 0;
  const bool transposes = copy->axes.back().a != 1;
  const double bytes = 2.0 * copy->multiply_adds() * arithmetic.element_bytes;
  return launch_seconds + bytes / bytes_per_second * (transposes ? 1.4 : 1.1);
}

double gemm_seconds(const Gemm& gemm, const Arithmetic& arithmetic) {
  const auto tiles = [](int64_t size, double tile) { return std::ceil(size / tile); };
  const double m = tiles(gemm.m, 32) * 32;
  const double n = tiles(gemm.n, 32) * 32;
  const double k = tiles(gemm.k, 16) * 16;
  const double bytes = (m * k + k * n + m * n) * arithmetic.element_bytes;
  double seconds = gemm.batch * std::max(m * n * k / arithmetic.multiply_adds_per_second,
                                         bytes / bytes_per_second);
  // The fast kernels for 16-bit floats move 16 bytes at a time.
  const auto is_ragged = [](const Matrix& x) { return (x.leading | x.batch_stride) % 8 != 0; };
  if (arithmetic.element_bytes == 2 &&
      (is_ragged(gemm.a) || is_ragged(gemm.b) || is_ragged(gemm.c))) {
    seconds *= 3;
  }
  // A lone product can be shared out along k too.
  const double blocks =
      tiles(gemm.m, 128) * tiles(gemm.n, 64) * (gemm.batch > 1 ? gemm.batch : tiles(gemm.k, 512));
  return launch_seconds + seconds * std::max(1.0, processors / blocks);
}

std::optional<GemmPlan> plan_of(const Contraction& step, Arrangement runs, const Sides& kept,
                                const Arithmetic& arithmetic) {
  std::ranges::stable_sort(runs.others, {}, size_of);
  const auto is_copied = [&](Side side) { return std::ranges::count(kept, side) == 0; };
  GemmPlan plan;
  if (is_copied(&Axis::a)) {
    plan.copy_a = runs.pack_operand(&Axis::a, runs.m, runs.k, step.conjugate_a);
  }
  if (is_copied(&Axis::b)) {
    plan.copy_b = runs.pack_operand(&Axis::b, runs.k, runs.n, step.conjugate_b);
  }
  if (is_copied(&Axis::c)) plan.copy_c = runs.pack_result();

  for (const Run& run : runs.others) plan.loops.push_back(merged(run));
  Axis batch;
  if (!plan.loops.empty()) {
    batch = plan.loops.back();
    plan.loops.pop_back();
  }
  const Axis m = merged(runs.m);
  const Axis n = merged(runs.n);
  const Axis k = merged(runs.k);
  const auto a = matrix_of(&Axis::a, m, k, batch, step.conjugate_a);
  const auto b = matrix_of(&Axis::b, k, n, batch, step.conjugate_b);
  const auto c = matrix_of(&Axis::c, m, n, batch, false);
  if (!a || !b || !c || c->transform != Transform::none) return std::nullopt;

  plan.gemm = {m.size, n.size, k.size, batch.size, *a, *b, *c};
  plan.seconds = size_of(plan.loops) * gemm_seconds(plan.gemm, arithmetic);
  for (const auto* copy : {&plan.copy_a, &plan.copy_b, &plan.copy_c}) {
    plan.seconds += copy_seconds(*copy, arithmetic);
  }
  return plan;
}

// The best plan that leaves the tensors in `kept` where they are, and copies the others.
std::optional<GemmPlan> best_plan(const Contraction& step, const Sides& kept,
                                  const Arithmetic& arithmetic) {
  Sides leaders = {&Axis::c, &Axis::a, &Axis::b};
  std::ranges::stable_sort(leaders, std::greater(), [&](Side side) {
    return std::pair(std::ranges::count(kept, side), step.elements(side));
  });
  const Roles roles(step);
  const Runs ms = runs_of(roles.m, kept, leaders);
  const Runs ns = runs_of(roles.n, kept, leaders);
  const Runs ks = runs_of(roles.k, kept, leaders);
  // A loop over k would round its sum at every turn.
  if (ks.size() != 1) return std::nullopt;

  const Runs batches = runs_of(roles.batch, kept, leaders);
  std::optional<GemmPlan> best;
  for (const Run& m : ms) {
    for (const Run& n : ns) {
      Arrangement runs{m, n, ks[0], batches};
      for (const Runs* all : {&ms, &ns}) {
        for (const Run& run : *all) {
          if (&run != &m && &run != &n) runs.others.push_back(run);
        }
      }
      std::optional<GemmPlan> plan = plan_of(step, std::move(runs), kept, arithmetic);
      if (plan && (!best || plan->seconds < best->seconds)) best = std::move(plan);
    }
  }
  return best;
}

}  // namespace

std::vector<GemmPlan> plan_gemms(const Contraction& step, const Arithmetic& arithmetic) {
  const auto is_lopsided = [](const Axis& axis) { return axis.a == 0 || axis.b == 0; };
  if (std::ranges::any_of(Roles(step).k, is_lopsided)) return {};

  constexpr Side a = &Axis::a;
  constexpr Side b = &Axis::b;
  constexpr Side c = &Axis::c;
  std::vector<GemmPlan> plans;
  for (const Sides& kept : {Sides{a, b, c}, {a, b}, {a, c}, {b, c}, {a}, {b}, {c}, {}}) {
    for (const bool is_swapped : {false, true}) {
      if (auto plan = best_plan(is_swapped ? step.swapped() : step, kept, arithmetic)) {
        plan->is_swapped = is_swapped;
        plans.push_back(std::move(*plan));
      }
    }
  }
  std::ranges::stable_sort(plans, {}, &GemmPlan::seconds);
  return plans;
}

// Finding a result's place costs about as much as five terms, and a wide term as much as its words.
double sweep_seconds(const Contraction& step, const Arithmetic& arithmetic) {
  const double words = std::max(1.0, arithmetic.element_bytes / 4.0);
  const double terms = words * step.multiply_adds() + 5.0 * step.elements(&Axis::c);
  return launch_seconds + terms / swept_terms_per_second;
}

}  // namespace opdock::cuda
