#include "cuda/elementwise/map.h"
#include "cuda/kernels.h"
#include "cuda/range.h"

namespace opdock::cuda {
namespace {

template <class T>
void relu(Context& ctx, StridedIn<T> x, StridedOut<T> out) {
  const Range range("relu");
  map(ctx, Relu(), out, x);
}

template <class T>
void relu_grad(Context& ctx, StridedIn<T> out, StridedIn<T> out_grad, StridedOut<T> x_grad) {
  const Range range("relu_grad");
  map(ctx, ReluGrad(), x_grad, out, out_grad);
}

template <class T>
void gelu(Context& ctx, StridedIn<T> x, bool approximate, StridedOut<T> out) {
  const Range range("gelu");
  if (approximate) return map(ctx, Gated<TanhGate>(), out, x);
  map(ctx, Gated<NormalGate>(), out, x);
}

template <class T>
void gelu_grad(Context& ctx, StridedIn<T> x, StridedIn<T> out_grad, bool approximate,
               StridedOut<T> x_grad) {
  const Range range("gelu_grad");
  if (approximate) return map(ctx, GatedGrad<TanhGate>(), x_grad, x, out_grad);
  map(ctx, GatedGrad<NormalGate>(), x_grad, x, out_grad);
}

template <class T>
void silu(Context& ctx, StridedIn<T> x, StridedOut<T> out) {
  const Range range("silu");
  map(ctx, Gated<SigmoidGate>(), out, x);
}

template <class T>
void silu_grad(Context& ctx, StridedIn<T> x, StridedIn<T> out_grad, StridedOut<T> x_grad) {
  const Range range("silu_grad");
  map(ctx, GatedGrad<SigmoidGate>(), x_grad, x, out_grad);
}

}  // namespace

void add_activation_kernels(PluginBuilder& plugin) {
  FloatTypes::for_each([&]<class T>(T /*type*/) {
    plugin.extend("relu").kernel(relu<T>);
    plugin.extend("relu_grad").kernel(relu_grad<T>);
    plugin.extend("gelu").kernel(gelu<T>);
    plugin.extend("gelu_grad").kernel(gelu_grad<T>);
    plugin.extend("silu").kernel(silu<T>);
    plugin.extend("silu_grad").kernel(silu_grad<T>);
  });
}

}  // namespace opdock::cuda
