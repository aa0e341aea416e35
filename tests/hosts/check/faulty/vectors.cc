// Faults of memory, state and threads, in ops that make a vector from one of the same size.
#include <fpu_control.h>
#include <xmmintrin.h>

#include <cfenv>
#include <chrono>
#include <cstdlib>
#include <numeric>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "faulty.h"

namespace faulty {
namespace {

struct Job {
  Context& ctx;
  const float* x;
  float* out;
  int64_t n;

  // What most of the ops are meant to do.
  void twice(int64_t begin, int64_t end) const {
    for (int64_t i = begin; i < end; ++i) out[i] = 2 * x[i];
  }
  void twice() const { twice(0, n); }
  float sum(int64_t begin, int64_t end) const { return std::accumulate(x + begin, x + end, 0.0F); }
};

struct VectorOp {
  const char* name;
  const char* fault;
  void (*body)(Job);
};

const VectorOp vector_ops[] = {
    {"reads_one_past", "out-of-bounds-read", [](Job j) { j.twice(), touch(j.x + j.n); }},
    {"reads_one_before", "out-of-bounds-read", [](Job j) { j.twice(), touch(j.x - 1); }},
    {"reads_far_away", "out-of-bounds-read", [](Job j) { j.twice(), touch(j.x + j.n + 100000); }},
    {"reads_whole_vectors", "out-of-bounds-read",
     [](Job j) { j.twice(), touch(j.x + (j.n + 1) / 2 * 2 - 1); }},
    {"reads_past_a_later_piece", "out-of-bounds-read",
     [](Job j) {
       j.ctx.parallel_for(j.n, [&](int64_t begin, int64_t end) {
         j.twice(begin, end), touch(j.x + (begin > 0 ? end : 0));
       });
     }},
    {"writes_one_past", "out-of-bounds-write", [](Job j) { j.twice(), j.out[j.n] = 0; }},
    {"writes_one_before", "out-of-bounds-write", [](Job j) { j.twice(), j.out[-1] = 0; }},
    {"writes_past_if_large", "out-of-bounds-write",
     [](Job j) { j.twice(), j.out[j.n > 16384 ? j.n : 0] = 2 * j.x[0]; }},
    {"writes_past_if_single", "out-of-bounds-write",
     [](Job j) { j.twice(), j.out[1] = j.n > 1 ? 2 * j.x[1] : 0; }},
    {"overruns_scratch", "out-of-bounds-write",
     [](Job j) { j.twice(), j.ctx.scratch<float>(j.n)[j.n] = 1; }},
    {"reads_past_scratch", "out-of-bounds-read",
     [](Job j) {
       auto* copy = j.ctx.scratch<float>(j.n);
       std::copy_n(j.x, j.n, copy);
       for (int64_t i = 0; i < j.n; ++i) j.out[i] = copy[i] + copy[i + 1];
     }},
    {"skips_the_last", "unwritten-output", [](Job j) { j.twice(0, j.n - 1); }},
    {"skips_the_tail_if_long", "unwritten-output",
     [](Job j) { j.twice(0, j.n > 1000 ? j.n / 8 * 8 : j.n); }},
    {"skips_zeros", "unwritten-output",
     [](Job j) {
       for (int64_t i = 0; i < j.n; ++i) {
         if (j.x[i] != 0) j.out[i] = 2 * j.x[i];
       }
     }},
    {"adds_to_the_output", "old-contents",
     [](Job j) {
       for (int64_t i = 0; i < j.n; ++i) j.out[i] += 2 * j.x[i];
     }},
    {"scales_the_output_by_zero", "old-contents",
     [](Job j) {
       for (int64_t i = 0; i < j.n; ++i) j.out[i] = 0 * j.out[i] + 2 * j.x[i];
     }},
    {"trusts_scratch", "uninitialised-memory",
     [](Job j) { j.twice(), j.out[0] += *j.ctx.scratch<float>(1); }},
    {"doubles_its_input", "changed-input",
     [](Job j) {
       Job{j.ctx, j.x, const_cast<float*>(j.x), j.n}.twice(), std::copy_n(j.x, j.n, j.out);
     }},
    {"borrows_its_input", "changed-input",
     [](Job j) {
       volatile float* first = const_cast<float*>(j.x);
       *first = -*first;
       *first = -*first;
       j.twice();
     }},
    {"clamps_a_large_input", "changed-input",
     [](Job j) {
       auto* x = const_cast<float*>(j.x);
       std::replace_if(x, x + j.n, [](float value) { return value > 20; }, 20);
       j.twice();
     }},
    {"aborts_at_seventeen", "crash", [](Job j) { j.n == 17 ? std::abort() : j.twice(); }},
    {"exits", "crash", [](Job) { std::exit(0); }},
    {"counts_its_calls", "earlier-call",
     [](Job j) {
       static float calls = 0;
       j.twice(), j.out[0] += 0.01F * calls++;
     }},
    {"tires", "earlier-call",
     [](Job j) {
       static int calls = 0;
       j.twice(), j.out[0] += ++calls > 50 ? 1 : 0;
     }},
    {"keeps_its_first_size", "earlier-call",
     [](Job j) {
       static const auto size = static_cast<float>(j.n);
       for (int64_t i = 0; i < j.n; ++i) j.out[i] = j.x[i] / size;
     }},
    {"caches_by_size", "earlier-call",
     [](Job j) {
       auto& cache = j.ctx.exclusive_state<std::vector<float>>();
       if (std::ssize(cache) != j.n) cache.assign(j.x, j.x + j.n);
       std::ranges::copy(cache, j.out);
     }},
    {"shares_a_buffer", "shared-state",
     [](Job j) {
       static std::vector<float> buffer(1 << 21);
       Job{j.ctx, j.x, buffer.data(), j.n}.twice(), std::copy_n(buffer.data(), j.n, j.out);
     }},
    {"restarts_each_piece", "thread-dependence",
     [](Job j) {
       j.ctx.parallel_for(j.n, [&](int64_t begin, int64_t end) {
         std::partial_sum(j.x + begin, j.x + end, j.out + begin);
       });
     }},
    {"needs_pieces_in_order", "thread-dependence",
     [](Job j) {
       j.ctx.parallel_for(j.n, 4096, [&](int64_t begin, int64_t end) {
         for (int64_t i = begin; i < end; ++i) j.out[i] = j.x[i] + (i > 0 ? j.out[i - 1] : 0);
       });
     }},
    {"divides_unevenly", "thread-dependence",
     [](Job j) {
       const int64_t share = j.n / j.ctx.thread_count();
       j.ctx.parallel_for(j.ctx.thread_count(), 1,
                          [&](int64_t begin, int64_t end) { j.twice(begin * share, end * share); });
     }},
    {"races_on_each_item", "race",
     [](Job j) {
       volatile float total = 0;
       j.ctx.parallel_for(j.n, [&](int64_t begin, int64_t end) {
         for (int64_t i = begin; i < end; ++i) total = total + j.x[i];
       });
       std::fill_n(j.out, j.n, total);
     }},
    {"races_once_in_a_large_piece", "race",
     [](Job j) {
       float total = 0;
       j.ctx.parallel_for(j.n, 16384,
                          [&](int64_t begin, int64_t end) { total += j.sum(begin, end); });
       std::fill_n(j.out, j.n, total);
     }},
    {"races_in_its_output", "race",
     [](Job j) {
       std::fill_n(j.out, j.n, 0);
       j.ctx.parallel_for(j.n, 16384,
                          [&](int64_t begin, int64_t end) { j.out[0] += j.sum(begin, end); });
     }},
    {"races_in_one_instruction", "race",
     [](Job j) {
       int pieces = 0;
       j.ctx.parallel_for(j.n, 16384, [&](int64_t begin, int64_t end) {
         pieces += static_cast<int>((end - begin + 16383) / 16384);
       });
       std::fill_n(j.out, j.n, pieces);
     }},
    {"allocates_in_a_loop", "forbidden-call",
     [](Job j) {
       j.ctx.parallel_for(
           j.n, [&](int64_t begin, int64_t end) { j.ctx.scratch<float>(1), j.twice(begin, end); });
     }},
    {"flushes_subnormals", "changed-float-mode",
     [](Job j) { _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON), j.twice(); }},
    {"lowers_the_x87_precision", "changed-float-mode",
     [](Job j) {
       const fpu_control_t word = _FPU_DEFAULT & ~_FPU_EXTENDED;
       _FPU_SETCW(word);
       j.twice();
     }},
    {"restores_only_its_own_thread", "changed-float-mode",
     [](Job j) {
       std::fesetround(FE_UPWARD);
       j.ctx.parallel_for(j.n, [&](int64_t begin, int64_t end) {
         std::fesetround(FE_UPWARD), j.twice(begin, end);
       });
       std::fesetround(FE_TONEAREST);
     }},
    {"hangs_if_odd", "hang",
     [](Job j) {
       if (j.n % 2 == 1) std::this_thread::sleep_for(std::chrono::hours(1));
       j.twice();
     }},
};

template <size_t Index>
void kernel(Context& ctx, In<float> x, Out<float> out) {
  vector_ops[Index].body({ctx, x.data(), out.data(), x.numel()});
}

}  // namespace

void add_vector_ops(opdock::PluginBuilder& p) {
  const auto declare = [&](const VectorOp& op) {
    const std::string schema = opdock::text(op.name, "(Tensor x) -> Tensor(out)");
    return p.op(schema.c_str()).doc(op.fault).rule("!n -> n");
  };
  [&]<size_t... Indices>(std::index_sequence<Indices...>) {
    (declare(vector_ops[Indices]).kernel(kernel<Indices>), ...);
  }(std::make_index_sequence<std::size(vector_ops)>());
}

}  // namespace faulty
