#include "standard/axes.h"
#include "standard/loops/copy.h"
#include "standard_ops.h"

namespace standard_ops {
namespace {

using Permutation = Span<const int64_t>;

// The rank comes from `perm`, so the rule is there even where the tensor's rank is unknown.
int checked_rank(Permutation perm, const char* name, const Meta& tensor) {
  const auto rank = static_cast<int64_t>(perm.size());
  require(rank <= OPDOCK_MAX_RANK, "perm has ", rank, " axes, but the limit is ", OPDOCK_MAX_RANK);
  AxisSet seen;
  for (const int64_t axis : perm) {
    if (axis >= -rank && axis < rank) seen.set(normalize_axis(axis, rank));
  }
  const bool has_same_rank = !tensor.has_rank() || tensor.rank() == rank;
  require(has_same_rank && seen.count() == perm.size(), "perm ", perm, " must name each axis of ",
          name, " (shape ", tensor, ") once");
  return static_cast<int>(rank);
}

void write_permuted(RuleWriter& rule, Permutation perm) {
  for (const int64_t axis : perm) rule << " d" << normalize_axis(axis, perm.size());
}

void transpose(Context& ctx, StridedIn<void> x, Permutation perm, Out<void> out) {
  StridedLoop<2> loop;
  for (int i = 0; i < x.rank(); ++i) loop.add_axis(out.dim(i), {out.stride(i), x.stride(perm[i])});
  copy(ctx, x.dtype(), loop, out.data(), x.data());
}

void transpose_grad(Context& ctx, StridedIn<void> out_grad, Permutation perm, Out<void> x_grad) {
  StridedLoop<2> loop;
  for (int i = 0; i < out_grad.rank(); ++i) {
    loop.add_axis(out_grad.dim(i), {x_grad.stride(perm[i]), out_grad.stride(i)});
  }
  copy(ctx, x_grad.dtype(), loop.in_memory_order(0), x_grad.data(), out_grad.data());
}

}  // namespace

void transpose_rule(RuleWriter& rule, Meta x, Permutation perm) {
  write_permuted(rule << Factors{checked_rank(perm, "x", x)} << " ->", perm);
}

void transpose_grad_rule(RuleWriter& rule, Meta out_grad, Permutation perm) {
  const int rank = checked_rank(perm, "out_grad", out_grad);
  write_permuted(rule, perm);
  rule << " ->" << Factors{rank};
}

void transpose_kernels(KernelSet& kernels) { kernels.add(transpose); }

void transpose_grad_kernels(KernelSet& kernels) { kernels.add(transpose_grad); }

}  // namespace standard_ops
