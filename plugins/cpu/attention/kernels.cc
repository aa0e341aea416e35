// Cuts attention into tasks for the threads. The cuts depend on the shapes alone, and so does every
// bit of the result. What the tuned passes can't compute goes to the reference.
#include "cpu/kernels/kernels.h"

#include <array>
#include <atomic>
#include <optional>

#include "common/attention/reference.h"
#include "common/einsum/composites.h"
#include "cpu/attention/backward.h"
#include "cpu/attention/forward.h"

namespace opdock::cpu {
namespace {

// Products are scaled after they are summed. A larger scale would bring back what has underflowed,
// and a smaller one may itself underflow.
bool suits_tuned_passes(const Problem& problem) {
  const double scale = std::abs(problem.scale);
  return problem.rows() > 0 && problem.keys > 0 && problem.key_size > 0 && problem.value_size > 0 &&
         (scale == 0 || (scale >= 0x1p-60 && scale <= 0x1p10));
}

// Calls body(pass, task) for each task, with a Pass whose memory no other thread is using.
template <template <class> class Pass, class Real, class Body>
void for_each_task(const Context& ctx, const Problem& problem, int64_t tasks, const Body& body) {
  Buffers<Real> sizes;
  const Pass<Real> measured(problem, sizes);
  // Waking a thread is worth about this many multiplications, or a sixteenth as many loads.
  constexpr double worth_sharing = 1 << 20;
  const double work = static_cast<double>(problem.units() * std::max(problem.rows(), most_lanes)) *
                      static_cast<double>(problem.keys * (problem.key_size + problem.value_size));
  const int64_t threads = work < worth_sharing ? 1 : ctx.thread_count();
  Real* memory = ctx.scratch<Real>(std::min(tasks, threads) * sizes.size());
  // Tasks differ in cost, so each thread takes the next one when it is free.
  std::atomic<int64_t> next = 0;
  ctx.parallel_for(std::min(tasks, threads), 1, [&](int64_t slot, int64_t /*end*/) {
    Buffers<Real> buffers(memory + slot * sizes.size());
    Pass<Real> pass(problem, buffers);
    for (int64_t task = next++; task < tasks; task = next++) body(pass, task);
  });
}

// With more blocks a task packs k and v less often, but there are fewer tasks to share out.
int64_t rows_per_task(const Problem& problem, int64_t most_blocks) {
  constexpr int64_t enough_tasks = 12;
  int64_t rows = most_blocks * block_queries;
  while (rows > block_queries &&
         problem.units() * (round_up(problem.rows(), rows) / rows) < enough_tasks) {
    rows /= 2;
  }
  return rows;
}

template <class Real>
void attend_in(const Context& ctx, const Problem& problem, const TensorView& out) {
  const int64_t rows = rows_per_task(problem, BlockedForward<Real>::most_blocks);
  const int64_t parts = round_up(problem.rows(), rows) / rows;
  const bool is_tuned = suits_tuned_passes(problem);
  // A unit's last rows come first, since a causal mask leaves them the most keys.
  const auto run = [&](auto& pass, int64_t task) {
    const int64_t unit = task / parts;
    const int64_t begin = (parts - 1 - task % parts) * rows;
    const int64_t end = std::min(begin + rows, problem.rows());
    if (is_tuned && pass.run(unit, begin, end, problem.by_query(out, unit))) return;
    attention::reference_rows(problem, unit, begin, end, out);
  };
  if (DecodingForward<Real>::serves(problem)) {
    for_each_task<DecodingForward, Real>(ctx, problem, problem.units(), run);
  } else {
    for_each_task<BlockedForward, Real>(ctx, problem, problem.units() * parts, run);
  }
}

template <class Real>
bool differentiate_in(const Context& ctx, const Problem& problem,
                      const attention::Gradients& gradients) {
  const attention::MaskSums<double> mask_sums(ctx, gradients.mask);
  const attention::BackwardJobs jobs(problem, gradients);
  std::atomic<bool> is_trusted = true;
  for_each_task<BlockedBackward, Real>(ctx, problem, jobs.count(), [&](auto& pass, int64_t job) {
    jobs.for_each_unit(job, [&](int64_t unit) {
      if (is_trusted && !pass.run(unit, gradients, mask_sums)) is_trusted = false;
    });
  });
  mask_sums.write();
  return is_trusted;
}

template <class T>
void attend(Context& ctx, StridedIn<T> q, StridedIn<T> k, StridedIn<T> v,
            std::optional<StridedIn<void>> mask, bool is_causal, double scale, StridedOut<T> out) {
  const Problem problem(q, k, v, mask, is_causal, scale);
  if (out.stride(-1) == 1 || out.dim(-1) == 1) return attend_in<Wide<T>>(ctx, problem, out);
  OpdockTensor rows = einsum::scratch_like(ctx, out, out.dtype());
  std::array<int64_t, OPDOCK_MAX_RANK> strides{};
  for (int64_t axis = out.rank() - 1, step = 1; axis >= 0; step *= rows.shape[axis--]) {
    strides[axis] = step;
  }
  rows.strides = strides.data();
  attend_in<Wide<T>>(ctx, problem, TensorView(&rows));
  ctx.call("cast", {TensorView(&rows), out.dtype()}, out);
}

template <class T>
void attend_grad(Context& ctx, StridedIn<T> q, StridedIn<T> k, StridedIn<T> v,
                 std::optional<StridedIn<void>> mask, StridedIn<T> out_grad, bool is_causal,
                 double scale, std::optional<Out<T>> q_grad, std::optional<Out<T>> k_grad,
                 std::optional<Out<T>> v_grad, std::optional<SummedOut<void>> mask_grad) {
  const Problem problem(q, k, v, mask, is_causal, scale);
  const attention::Gradients gradients{out_grad, q_grad, k_grad, v_grad, mask_grad};
  if (suits_tuned_passes(problem) && differentiate_in<Wide<T>>(ctx, problem, gradients)) return;
  attention::reference_gradients(ctx, problem, gradients);
}

}  // namespace

void register_attention(PluginBuilder& plugin) {
  FloatTypes::for_each([&]<class T>(T /*type*/) {
    plugin.extend("attention").kernel(attend<T>, tuned());
    plugin.extend("attention_grad").kernel(attend_grad<T>, tuned());
  });
}

}  // namespace opdock::cpu
