// The second derivatives of einsum and matmul.
#include <cstring>

#include "common/einsum/composites.h"
#include "standard_ops.h"

namespace standard_ops {
namespace {

using opdock::List;
using opdock::Meta;
using opdock::MetaOut;

void clear(const opdock::Context& /*ctx*/, void* memory, size_t bytes) {
  std::memset(memory, 0, bytes);
}

using Kernels = opdock::einsum::DoubleGrads<opdock::Context, clear>;

void make_like(const MetaOut& gradient, const Meta& primal) {
  gradient.set_shape_of(primal);
  gradient.set_dtype(primal.dtype());
}

void require_same_shape(const Meta& primal, const std::optional<Meta>& gradient) {
  if (!gradient || !gradient->has_rank() || !primal.has_rank()) return;
  bool is_same = gradient->rank() == primal.rank();
  for (int axis = 0; is_same && axis < primal.rank(); ++axis) {
    is_same = may_equal(gradient->dim(axis), primal.dim(axis));
  }
  opdock::require(is_same, "an operand has shape ", primal, ", but its gradient's gradient has ",
                  *gradient);
}

}  // namespace

void einsum_double_grad_infer(opdock::InferContext& /*ctx*/, List<Meta> x, Meta grad_out,
                              List<Meta> grad_x_grad, List<MetaOut> x_grad, MetaOut grad_out_grad) {
  opdock::require(grad_x_grad.size() == x.size(), "x has ", x.size(),
                  " tensors, but grad_x_grad has ", grad_x_grad.size());
  for (size_t i = 0; i < x.size(); ++i) {
    require_same_shape(x[i], grad_x_grad[i]);
    make_like(x_grad[i], x[i]);
  }
  make_like(grad_out_grad, grad_out);
}

void matmul_double_grad_infer(opdock::InferContext& /*ctx*/, Meta x, Meta y, Meta grad_out,
                              std::optional<Meta> grad_x_grad, std::optional<Meta> grad_y_grad,
                              MetaOut x_grad, MetaOut y_grad, MetaOut grad_out_grad) {
  require_same_shape(x, grad_x_grad);
  require_same_shape(y, grad_y_grad);
  make_like(x_grad, x);
  make_like(y_grad, y);
  make_like(grad_out_grad, grad_out);
}

void einsum_double_grad_kernels(opdock::KernelSet& kernels) { kernels.add(Kernels::einsum); }

void matmul_double_grad_kernels(opdock::KernelSet& kernels) { kernels.add(Kernels::matmul); }

}  // namespace standard_ops
