#include "common/einsum/kernels.h"

#include <algorithm>
#include <iterator>

namespace opdock::einsum {

std::string_view matmul_equation(int x_rank, int y_rank, bool transpose_x, bool transpose_y) {
  // By the form of x and then of y: a vector, a matrix, or a transposed matrix.
  static constexpr std::string_view equations[3][3] = {
      {"k,k->", "k,...kn->...n", "k,...nk->...n"},
      {"...mk,k->...m", "...mk,...kn->...mn", "...mk,...nk->...mn"},
      {"...km,k->...m", "...km,...kn->...mn", "...km,...nk->...mn"}};
  const auto form = [](int rank, bool transpose) { return rank == 1 ? 0 : transpose ? 2 : 1; };
  return equations[form(x_rank, transpose_x)][form(y_rank, transpose_y)];
}

Activation activation_named(std::string_view name) {
  static constexpr std::string_view names[] = {"none", "relu", "gelu", "gelu_tanh", "silu"};
  const auto* found = std::ranges::find(names, name);
  require(found != std::end(names), "activation is \"", name,
          "\"; there are none, relu, gelu, gelu_tanh and silu");
  return static_cast<Activation>(found - names);
}

void write_text(const Context& ctx, std::string_view text, const Pending<Out<uint8_t>>& out) {
  std::ranges::copy(text, ctx.allocate(out, {std::ssize(text)}).data());
}

}  // namespace opdock::einsum
