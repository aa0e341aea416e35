// The kernels of einsum, matmul and their gradients, for any backend and element type.
#pragma once

#include <opdock/plugin.h>

#include <optional>
#include <string_view>

#include "common/einsum/evaluate.h"

namespace opdock::einsum {

// (3, 1, false, false) gives "...mk,k->...m". A vector has no transpose.
std::string_view matmul_equation(int x_rank, int y_rank, bool transpose_x, bool transpose_y);

inline std::string_view linear_equation(bool transpose_weight) {
  return transpose_weight ? "...k,nk->...n" : "...k,kn->...n";
}

enum class Activation { none, relu, gelu, gelu_tanh, silu };

// Throws for a name that fused_linear doesn't know.
Activation activation_named(std::string_view name);

template <class Item>
Span<const Value> values_of(const List<Item>& list) {
  return {static_cast<const Value*>(list.raw().as.list.data), list.size()};
}

void write_text(const Context& ctx, std::string_view text, const Pending<Out<uint8_t>>& out);

template <Backend StepsBy, class T>
struct Kernels {
  using Input = StridedIn<T>;
  using Gradient = std::optional<SummedOut<T>>;

  static void einsum(Context& ctx, List<Input> x, std::string_view equation, Out<T> out,
                     CacheOut inner_cache) {
    evaluate(ctx, StepsBy, equation, values_of(x), out, inner_cache);
  }

  static void einsum_grad(Context& ctx, List<Input> x, CacheIn inner_cache, Input out_grad,
                          std::string_view equation, List<Gradient> x_grad) {
    differentiate(ctx, StepsBy, equation, values_of(x), out_grad, values_of(x_grad), inner_cache);
  }

  static void einsum_path(Context& ctx, List<Input> x, std::string_view equation,
                          Pending<Out<uint8_t>> out) {
    write_text(ctx, describe(ctx, StepsBy, equation, values_of(x)), out);
  }

  static void matmul(Context& ctx, Input x, Input y, bool transpose_x, bool transpose_y,
                     Out<T> out) {
    evaluate(ctx, StepsBy, matmul_equation(x.rank(), y.rank(), transpose_x, transpose_y), {x, y},
             out);
  }

  static void matmul_grad(Context& ctx, Input x, Input y, Input out_grad, bool transpose_x,
                          bool transpose_y, Gradient x_grad, Gradient y_grad) {
    differentiate(ctx, StepsBy, matmul_equation(x.rank(), y.rank(), transpose_x, transpose_y),
                  {x, y}, out_grad, {x_grad, y_grad});
  }
};

}  // namespace opdock::einsum
