#include "cuda/contraction/gemm_step.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "cuda/contraction/step_parts.h"
#include "cuda/copy.h"

namespace opdock::cuda {
namespace {

using einsum::Axis;

// Many of the library's kernels give a batch an axis of the grid, which ends at 65,535. This is
// round, so that the pieces stay aligned.
constexpr int64_t longest_batch = 1 << 15;

// Of every matrix that the calls will be given.
int alignment_in(const GemmPlan& plan, int64_t Axis::* side, const Matrix& matrix, int64_t first,
                 int64_t element_bytes) {
  int64_t alignment = std::gcd(first, matrix.batch_stride * element_bytes);
  for (const Axis& loop : plan.loops) alignment = std::gcd(alignment, loop.*side * element_bytes);
  return static_cast<int>(alignment);
}

}  // namespace

GemmStep::GemmStep(const GemmPlan& plan, const Target& target, Alignments alignments,
                   const void* bias)
    : dtype_(target.dtype),
      is_swapped_(plan.is_swapped),
      has_bias_(bias != nullptr),
      copy_a_(plan_copy(plan.copy_a)),
      copy_b_(plan_copy(plan.copy_b)),
      copy_c_(plan_copy(plan.copy_c)),
      workspace_offset_(scratch_bytes_),
      gemm_(plan.gemm) {
  const auto size = static_cast<int64_t>(dtype_.size());
  for (const Axis& loop : plan.loops) {
    loops_.add_axis(loop.size, {loop.a * size, loop.b * size, loop.c * size});
  }
  if (is_swapped_) std::swap(alignments.a, alignments.b);
  const Alignments fresh;
  alignments = {alignment_in(plan, &Axis::a, gemm_.a, (copy_a_ ? fresh : alignments).a, size),
                alignment_in(plan, &Axis::b, gemm_.b, (copy_b_ ? fresh : alignments).b, size),
                alignment_in(plan, &Axis::c, gemm_.c, (copy_c_ ? fresh : alignments).c, size)};

  int64_t workspace_bytes = 0;
  const auto find = [&](int64_t batch) {
    Gemm piece = gemm_;
    piece.batch = batch;
    auto matmul = Matmul::find(target.blas, piece,
                               {target.gpu, dtype_, target.allows_tf32, alignments, bias});
    if (matmul) workspace_bytes = std::max(workspace_bytes, matmul->workspace_bytes());
    return matmul;
  };
  if (gemm_.batch > longest_batch && gemm_.batch % longest_batch != 0) {
    last_ = find(gemm_.batch % longest_batch);
    if (!last_) return;
  }
  first_ = find(std::min(gemm_.batch, longest_batch));
  if (workspace_bytes > 0) scratch_bytes_ += workspace_bytes + Matmul::workspace_alignment;
}

std::optional<GemmStep::Copy> GemmStep::plan_copy(const std::optional<einsum::Contraction>& copy) {
  if (!copy) return std::nullopt;
  const int64_t end = scratch_bytes_ + room_for(copy->multiply_adds(), dtype_);
  return Copy{copy_loop(*copy), std::exchange(scratch_bytes_, end)};
}

bool GemmStep::set_bias(const void* bias) const {
  if (!has_bias_) return false;
  first_->set_bias(bias);
  if (last_) last_->set_bias(bias);
  return true;
}

// "cublaslt, 4 calls, 1 copy"
std::string GemmStep::name() const {
  const int64_t calls = loops_.size() * divide_up(gemm_.batch, longest_batch);
  const int copies = copy_a_.has_value() + copy_b_.has_value() + copy_c_.has_value();
  return text("cublaslt", calls > 1 ? text(", ", calls, " calls") : "",
              copies > 0 ? text(", ", copies, copies > 1 ? " copies" : " copy") : "");
}

void GemmStep::run(const opdock::Context& ctx, const std::byte* a, const std::byte* b, std::byte* c,
                   std::byte* scratch) const {
  const cudaStream_t stream = stream_of(ctx);
  const auto prepare = [&](const std::optional<Copy>& plan,
                           const std::byte* operand) -> const std::byte* {
    if (!plan) return operand;
    copy(stream, plan->loop, dtype_, scratch + plan->offset, operand);
    return scratch + plan->offset;
  };
  if (is_swapped_) std::swap(a, b);
  a = prepare(copy_a_, a);
  b = prepare(copy_b_, b);
  std::byte* const product = copy_c_ ? scratch + copy_c_->offset : c;
  const auto workspace = reinterpret_cast<intptr_t>(scratch + workspace_offset_);
  constexpr int64_t alignment = Matmul::workspace_alignment;
  void* const aligned = reinterpret_cast<void*>(divide_up(workspace, alignment) * alignment);

  const StridedLoop<3>::Offsets steps = loops_.inner().strides;
  loops_.for_each_run([&](const StridedLoop<3>::Offsets& at, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      multiply(stream, a + at[0] + i * steps[0], b + at[1] + i * steps[1],
               product + at[2] + i * steps[2], aligned);
    }
  });
  if (copy_c_) copy(stream, copy_c_->loop, dtype_, c, product);
}

void GemmStep::multiply(cudaStream_t stream, const std::byte* a, const std::byte* b, std::byte* c,
                        void* workspace) const {
  for (int64_t done = 0; done < gemm_.batch; done += longest_batch) {
    const Matmul& piece = last_ && gemm_.batch - done < longest_batch ? *last_ : *first_;
    const int64_t bytes = done * static_cast<int64_t>(dtype_.size());
    piece.run(stream, a + bytes * gemm_.a.batch_stride, b + bytes * gemm_.b.batch_stride,
              c + bytes * gemm_.c.batch_stride, workspace);
  }
}

}  // namespace opdock::cuda
