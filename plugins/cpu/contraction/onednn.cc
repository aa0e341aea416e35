// Plain matrices of float32 go to oneDNN's sgemm, on the host's threads. Unlike oneDNN's matmul
// primitive, it costs nothing to set up, and on x86 it has no reference path to fall into: the
// layouts that it accepts are the ones that it has kernels for.
#include "cpu/contraction/onednn.h"

#include <oneapi/dnnl/dnnl_threadpool.h>

#include <algorithm>
#include <utility>

#include "cpu/onednn_threadpool.h"

namespace opdock::cpu {
namespace {

#ifdef __x86_64__
constexpr bool has_tuned_sgemm = true;
#else
constexpr bool has_tuned_sgemm = false;
#endif

// A matrix as BLAS describes it.
struct BlasMatrix {
  char transposition;
  int64_t leading;
};

std::optional<BlasMatrix> as_matrix(const Axis& rows, const Axis& columns, Side side) {
  if (columns.*side == 1 && rows.*side >= columns.size) return BlasMatrix{'N', rows.*side};
  if (rows.*side == 1 && columns.*side >= rows.size) return BlasMatrix{'T', columns.*side};
  return std::nullopt;
}

class OnednnProduct : public StepKernel {
 public:
  OnednnProduct(const PlainProduct& product, BlasMatrix a, BlasMatrix b, StepTypes types,
                int threads)
      : product_(product), a_(a), b_(b), items_(product.items(types)), threads_(threads) {}

  std::string name() const override { return "onednn"; }

  void run(const Context& ctx, const std::byte* a, const std::byte* b, std::byte* c,
           std::byte* /*scratch*/) const override {
    if (product_.is_swapped) std::swap(a, b);
    const bool is_alone = product_.shares_batch;
    share_among(ctx, is_alone ? threads_ : 1, items_.count(), [&](int64_t begin, int64_t end, int) {
      OnednnThreadpool pool(ctx);
      for (int64_t i = begin; i < end; ++i) {
        const Tiling::Box item = items_.box(i);
        const dnnl_status_t status = dnnl_threadpool_interop_sgemm(
            a_.transposition, b_.transposition, product_.m.size, product_.n.size, product_.k.size,
            1, reinterpret_cast<const float*>(a + item.a), a_.leading,
            reinterpret_cast<const float*>(b + item.b), b_.leading, 0,
            reinterpret_cast<float*>(c + item.c), product_.m.c, is_alone ? nullptr : &pool);
        if (status == dnnl_out_of_memory) throw std::bad_alloc();
        if (status != dnnl_success) {
          fail(ErrorCode::failed, "oneDNN's sgemm failed with status ", static_cast<int>(status));
        }
      }
    });
  }

 private:
  PlainProduct product_;
  BlasMatrix a_;
  BlasMatrix b_;
  Tiling items_;
  int threads_;
};

}  // namespace

std::optional<PlainProduct> PlainProduct::of(const Contraction& step, int threads) {
  MatrixAxes axes(step.axes);
  const bool swaps = std::ranges::count(axes.m, 1, &Axis::c) > 0;
  if (swaps) axes = MatrixAxes(step.swapped().axes);
  if (!step.has_b || axes.m.size() != 1 || axes.n.size() != 1 || axes.k.size() != 1 ||
      axes.n[0].c != 1 || !as_matrix(axes.m[0], axes.k[0], &Axis::a) ||
      !as_matrix(axes.k[0], axes.n[0], &Axis::b)) {
    return std::nullopt;
  }
  std::ranges::stable_sort(axes.batch, {}, least_distance);
  const int64_t count = size_of(axes.batch);
  const bool shares_batch = count % threads == 0 || count >= 4 * threads;
  return PlainProduct{axes.batch, axes.m[0], axes.n[0], axes.k[0], swaps, shares_batch};
}

StepPointer try_onednn(const Contraction& step, StepTypes types, int threads) {
  if (!has_tuned_sgemm || types.a != dtype_of<float>() || types.has_narrow()) return nullptr;
  const std::optional<PlainProduct> product = PlainProduct::of(step, threads);
  if (!product) return nullptr;
  const auto& [batch, m, n, k, is_swapped, shares_batch] = *product;
  // Measured against the packed kernel, which wins on thin matrices and on small ones.
  if (std::min({m.size, n.size, k.size}) < 64 ||
      product->multiply_adds() < (shares_batch ? 1 << 20 : 1 << 24)) {
    return nullptr;
  }
  // It wins on wide results with few rows too, such as a layer of a network on a short sequence.
  if (n.size >= std::max<int64_t>(1024, 4 * m.size)) return nullptr;
  const std::optional<BlasMatrix> a = as_matrix(m, k, &Axis::a);
  const std::optional<BlasMatrix> b = as_matrix(k, n, &Axis::b);
  // sgemm packs a transposed a a few columns at a time, which halves its speed if the rows are
  // long.
  if (!a || !b || (a->transposition == 'T' && a->leading > 1024)) return nullptr;
  // With AVX-512, the packed kernel transposes the weight of a linear layer faster.
  const bool has_wide_vectors = vector_of(types.a).size == 64;
  if (has_wide_vectors && b->transposition == 'T' && batch.empty() && m.size <= 1024)
    return nullptr;
  return std::make_unique<OnednnProduct>(*product, *a, *b, types, threads);
}

}  // namespace opdock::cpu
