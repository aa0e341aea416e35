// The reference kernel of fused_linear.
#include "common/einsum/composites.h"
#include "common/einsum/kernels.h"
#include "standard/contraction/reference.h"
#include "standard_ops.h"

namespace standard_ops {
namespace {

using opdock::Context;
using opdock::In;
using opdock::Out;
using opdock::StridedIn;
using opdock::TensorView;
using opdock::einsum::Activation;
using opdock::einsum::activation_named;
using opdock::einsum::scratch_like;

template <class T>
void fused_linear(Context& ctx, StridedIn<T> x, StridedIn<T> weight, std::optional<In<T>> bias,
                  std::string_view activation_name, bool transpose_weight, Out<T> out) {
  using Wide = opdock::Wide<T>;
  const Activation activation = activation_named(activation_name);
  const OpdockTensor product = scratch_like(ctx, out, opdock::dtype_of<Wide>());
  opdock::einsum::evaluate(ctx, reference_step, opdock::einsum::linear_equation(transpose_weight),
                           {x, weight}, TensorView(&product));

  const OpdockTensor sum =
      activation == Activation::none ? out.description() : scratch_like(ctx, out, out.dtype());
  const int64_t columns = out.dim(-1);
  for (int64_t i = 0; i < out.numel(); ++i) {
    const Wide value = static_cast<const Wide*>(product.data)[i];
    static_cast<T*>(sum.data)[i] = bias ? value + bias->data()[i % columns] : value;
  }

  if (activation != Activation::none) activate(ctx, activation, TensorView(&sum), out);
}

}  // namespace

void fused_linear_kernels(opdock::KernelSet& kernels) {
  kernels.add(opdock::FloatTypes{}, [](auto t) { return &fused_linear<decltype(t)>; });
}

void fused_linear_grad_kernels(opdock::KernelSet& kernels) {
  kernels.add(opdock::einsum::fused_linear_grad<Context>);
}

}  // namespace standard_ops
