// A step that cuBLASLt runs.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/strided_loop.h"
#include "cuda/contraction/gemm_plan.h"
#include "cuda/contraction/steps.h"

namespace opdock::cuda {

class GemmStep : public einsum::StepKernel {
 public:
  // A `bias` is added to each column of the GEMM's result.
  GemmStep(const GemmPlan& plan, const Target& target, Alignments alignments, const void* bias);

  // Whether the library has algorithms for the plan. If not, nothing else may be called.
  bool is_served() const { return first_ != nullptr; }
  bool set_bias(const void* bias) const;

  std::string name() const override;
  int64_t scratch_bytes() const override { return scratch_bytes_; }
  void run(const opdock::Context& ctx, const std::byte* a, const std::byte* b, std::byte* c,
           std::byte* scratch) const override;

 private:
  struct Copy {
    StridedLoop<2> loop;
    int64_t offset;  // of its temporary in the scratch memory
  };

  std::optional<Copy> plan_copy(const std::optional<einsum::Contraction>& copy);
  void multiply(cudaStream_t stream, const std::byte* a, const std::byte* b, std::byte* c,
                void* workspace) const;

  DType dtype_;
  bool is_swapped_;
  bool has_bias_;
  int64_t scratch_bytes_ = 0;
  std::optional<Copy> copy_a_;
  std::optional<Copy> copy_b_;
  std::optional<Copy> copy_c_;
  int64_t workspace_offset_;
  StridedLoop<3> loops_;  // with strides in bytes
  Gemm gemm_;
  // A long batch goes in pieces, of which the last may be shorter than the first.
  std::unique_ptr<Matmul> first_;
  std::unique_ptr<Matmul> last_;
};

}  // namespace opdock::cuda
