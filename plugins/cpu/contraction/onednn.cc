// Steps that are plain float32 matrices, on oneDNN's sgemm and the host's threads.
//
// Unlike oneDNN's matmul primitive, sgemm costs nothing to set up, and on x86 it has no reference
// path to fall into: the layouts that it accepts are the ones that it has kernels for.
#include <oneapi/dnnl/dnnl_threadpool.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "cpu/contraction/steps.h"
#include "cpu/onednn_threadpool.h"

namespace opdock::cpu {
namespace {

#ifdef __x86_64__
constexpr bool has_tuned_sgemm = true;
#else
constexpr bool has_tuned_sgemm = false;
#endif

// A matrix as BLAS describes it.
struct Matrix {
  char transposition;
  int64_t leading;
};

std::optional<Matrix> as_matrix(const Axis& rows, const Axis& columns, Side side) {
  if (columns.*side == 1 && rows.*side >= columns.size) return Matrix{'N', rows.*side};
  if (rows.*side == 1 && columns.*side >= rows.size) return Matrix{'T', columns.*side};
  return std::nullopt;
}

// Whether each thread takes whole matrices. Otherwise oneDNN shares out each one.
bool shares_batch(int64_t count, int threads) {
  return count % threads == 0 || count >= 4 * threads;
}

class OnednnProduct : public StepKernel {
 public:
  OnednnProduct(const MatrixAxes& axes, Matrix a, Matrix b, bool is_swapped, int threads)
      : m_(axes.m[0]),
        n_(axes.n[0]),
        k_(axes.k[0]),
        a_(a),
        b_(b),
        batch_(in_bytes(axes.batch, sizeof(float)), Tiling::Goal{}),
        is_swapped_(is_swapped),
        threads_(threads) {}

  std::string name() const override { return "onednn"; }

  void run(const Context& ctx, const std::byte* a, const std::byte* b, std::byte* c,
           std::byte* /*scratch*/) const override {
    if (is_swapped_) std::swap(a, b);
    const int64_t count = batch_.count();
    const bool is_alone = shares_batch(count, threads_);
    share_among(ctx, is_alone ? threads_ : 1, count, [&](int64_t begin, int64_t end, int) {
      OnednnThreadpool pool(ctx);
      for (int64_t i = begin; i < end; ++i) {
        const Tiling::Box item = batch_.box(i);
        const dnnl_status_t status = dnnl_threadpool_interop_sgemm(
            a_.transposition, b_.transposition, m_.size, n_.size, k_.size, 1,
            reinterpret_cast<const float*>(a + item.a), a_.leading,
            reinterpret_cast<const float*>(b + item.b), b_.leading, 0,
            reinterpret_cast<float*>(c + item.c), m_.c, is_alone ? nullptr : &pool);
        if (status == dnnl_out_of_memory) throw std::bad_alloc();
        if (status != dnnl_success) {
          fail(ErrorCode::failed, "oneDNN's sgemm failed with status ", static_cast<int>(status));
        }
      }
    });
  }

 private:
  Axis m_;
  Axis n_;
  Axis k_;
  Matrix a_;
  Matrix b_;
  Tiling batch_;
  bool is_swapped_;
  int threads_;
};

}  // namespace

StepPointer try_onednn(const Contraction& step, DType dtype, int threads) {
  if (!has_tuned_sgemm || dtype != dtype_of<float>() || !step.has_b) return nullptr;
  MatrixAxes axes(step.axes);
  const bool swaps = std::ranges::count(axes.m, 1, &Axis::c) > 0;
  if (swaps) axes = MatrixAxes(step.swapped().axes);
  if (axes.m.size() != 1 || axes.n.size() != 1 || axes.k.size() != 1 || axes.n[0].c != 1) {
    return nullptr;
  }
  // Measured against the packed kernel, which wins on thin matrices and on small ones.
  const int64_t work = step.multiply_adds() / size_of(axes.batch);
  const bool is_alone = shares_batch(size_of(axes.batch), threads);
  if (std::min({axes.m[0].size, axes.n[0].size, axes.k[0].size}) < 64 ||
      work < (is_alone ? 1 << 20 : 1 << 24)) {
    return nullptr;
  }
  // It wins on wide results with few rows too, such as a layer of a network on a short sequence.
  if (axes.n[0].size >= std::max<int64_t>(1024, 4 * axes.m[0].size)) return nullptr;
  const std::optional<Matrix> a = as_matrix(axes.m[0], axes.k[0], &Axis::a);
  const std::optional<Matrix> b = as_matrix(axes.k[0], axes.n[0], &Axis::b);
  if (!a || !b) return nullptr;
  // It packs a transposed a a few columns at a time, which halves its speed if the rows are long.
  if (a->transposition == 'T' && a->leading > 1024) return nullptr;
  std::ranges::stable_sort(axes.batch, {}, least_distance);
  return std::make_unique<OnednnProduct>(axes, *a, *b, swaps, threads);
}

}  // namespace opdock::cpu
