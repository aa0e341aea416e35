#include <algorithm>

#include "common/einsum/equation.h"
#include "tests/fuzz/targets.h"

namespace opdock::fuzz {

void equation(std::string_view input) {
  const einsum::Equation parsed(input, 1 + std::ranges::count(input, ','));
  const auto is_listed = [&](einsum::Label label) {
    return label == einsum::ellipsis || parsed.alphabet()[parsed.position_of(label)] == label;
  };
  expect(std::ranges::all_of(parsed.output(), is_listed), "the output's labels are operands'");
  for (size_t i = 0; i < parsed.operand_count(); ++i) {
    expect(std::ranges::all_of(parsed.operand(i), is_listed), "the alphabet has every label");
    const int rank = static_cast<int>(parsed.operand(i).size());
    expect(parsed.ellipsis_rank(i, rank) <= 1, "the ellipsis stands for the axes that are left");
  }
}

}  // namespace opdock::fuzz
