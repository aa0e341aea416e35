#include "cpu/kernels/kernels.h"
#include "cpu/map.h"

namespace opdock::cpu {
namespace {

using Input = StridedIn<float>;

template <auto formula, int64_t Cost = exponential_cost>
void activate(Context& ctx, Input x, Out<float> out) {
  map<Cost>(ctx, formulas().*formula, out, x);
}

template <auto formula, int64_t Cost = exponential_cost>
void pass_back(Context& ctx, Input x, Input out_grad, Out<float> x_grad) {
  map<Cost>(ctx, formulas().*formula, x_grad, x, out_grad);
}

void gelu(Context& ctx, Input x, bool approximate, Out<float> out) {
  (approximate ? activate<&Formulas::gelu_tanh> : activate<&Formulas::gelu>)(ctx, x, out);
}

void gelu_grad(Context& ctx, Input x, Input out_grad, bool approximate, Out<float> x_grad) {
  const auto kernel =
      approximate ? pass_back<&Formulas::gelu_tanh_grad> : pass_back<&Formulas::gelu_grad>;
  kernel(ctx, x, out_grad, x_grad);
}

}  // namespace

void register_activations(PluginBuilder& plugin) {
  plugin.extend("relu").kernel(activate<&Formulas::relu, plain_cost>, tuned());
  plugin.extend("relu_grad").kernel(pass_back<&Formulas::relu_grad, plain_cost>, tuned());
  plugin.extend("gelu").kernel(gelu, tuned());
  plugin.extend("gelu_grad").kernel(gelu_grad, tuned());
  plugin.extend("silu").kernel(activate<&Formulas::silu>, tuned());
  plugin.extend("silu_grad").kernel(pass_back<&Formulas::silu_grad>, tuned());
}

}  // namespace opdock::cpu
