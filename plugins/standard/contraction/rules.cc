// The shapes and sharding of einsum, matmul and fused_linear.
#include <algorithm>
#include <array>
#include <memory_resource>
#include <utility>
#include <vector>

#include "common/einsum/equation.h"
#include "common/einsum/kernels.h"
#include "common/matmul_rule.h"
#include "standard_ops.h"

namespace standard_ops {
namespace {

using opdock::List;
using opdock::Meta;
using opdock::RuleWriter;
using opdock::einsum::ellipsis;
using opdock::einsum::Equation;
using opdock::einsum::Label;
using opdock::einsum::Term;

// Writes "iij,jk->ik" as "[!i !i #j, #j k] -> !i k; sum j".
class EinsumRule {
 public:
  EinsumRule(RuleWriter& rule, List<Meta> x, std::string_view text)
      : rule_(rule), equation_(text, x.size()), uses_(equation_.alphabet().size(), &arena_) {
    for (size_t i = 0; i < x.size(); ++i) {
      if (x[i].has_rank()) check_operand(i, x[i]);
      note_uses(equation_.operand(i), false);
    }
    note_uses(equation_.output(), true);
  }

  void write_operands() {
    for (size_t i = 0; i < equation_.operand_count(); ++i) {
      rule_ << (i == 0 ? "[" : ", ");
      write_term(equation_.operand(i), true);
    }
    rule_ << "] -> ";
  }

  void write_output() { write_term(equation_.output(), false); }

  void write_sums() {
    std::string_view lead = "; sum ";
    for (const Label label : equation_.alphabet()) {
      if (use_of(label).is_in_output || use_of(label).is_diagonal) continue;
      rule_ << std::exchange(lead, " ") << label;
    }
    if (equation_.has_operand_ellipsis() && !has_ellipsis(equation_.output())) {
      rule_ << lead << ellipsis;
    }
  }

 private:
  struct Use {
    int operands = 0;
    bool is_in_output = false;
    bool is_diagonal = false;
  };

  static bool has_ellipsis(Term term) { return opdock::einsum::has_ellipsis(term); }
  static size_t first_place(Term term, size_t place) {
    return std::ranges::find(term, term[place]) - term.begin();
  }

  Use& use_of(Label label) { return uses_[equation_.position_of(label)]; }

  // The rule would let one axis of a diagonal be broadcast to the other.
  void check_operand(size_t index, const Meta& operand) const {
    const Term term = equation_.operand(index);
    const int open = equation_.ellipsis_rank(index, operand.rank());
    const auto dim_at = [&](size_t place) {
      return operand.dim(static_cast<int>(place) +
                         (has_ellipsis(term.first(place)) ? open - 1 : 0));
    };
    for (size_t place = 0; place < term.size(); ++place) {
      const size_t first = first_place(term, place);
      if (first == place) continue;
      opdock::require(may_equal(dim_at(first), dim_at(place)), "x[", index, "] (shape ", operand,
                      ") repeats the label ", term[place], " on axes of sizes ", dim_at(first),
                      " and ", dim_at(place), ", but a diagonal needs equal ones");
    }
  }

  void note_uses(Term term, bool is_output) {
    for (size_t place = 0; place < term.size(); ++place) {
      if (term[place] == ellipsis) continue;
      Use& use = use_of(term[place]);
      const bool is_repeat = first_place(term, place) != place;
      use.is_diagonal |= is_repeat;
      use.is_in_output |= is_output;
      use.operands += !is_output && !is_repeat ? 1 : 0;
    }
  }

  void write_term(Term term, bool is_operand) {
    std::string_view gap;
    for (const Label label : term) {
      if (label == ellipsis) {
        if (equation_.has_operand_ellipsis()) rule_ << std::exchange(gap, " ") << ellipsis;
        continue;
      }
      const Use& use = use_of(label);
      rule_ << std::exchange(gap, " ") << (use.is_diagonal ? "!" : "")
            << (is_operand && use.operands > 1 ? "#" : "") << label;
    }
  }

  RuleWriter& rule_;
  const Equation equation_;
  std::array<std::byte, 1024> storage_;
  std::pmr::monotonic_buffer_resource arena_{storage_.data(), storage_.size()};
  std::pmr::vector<Use> uses_;
};

}  // namespace

void einsum_rule(RuleWriter& rule, List<Meta> x, std::string_view equation) {
  EinsumRule writer(rule, x, equation);
  writer.write_operands();
  writer.write_output();
  rule << ", ?cached";
  writer.write_sums();
}

// Two operands take one step, which has no intermediate result.
void einsum_infer(opdock::InferContext& /*ctx*/, List<Meta> x, opdock::MetaOut /*out*/,
                  opdock::MetaOut inner_cache) {
  if (x.size() <= 2) inner_cache.set_absent();
}

void einsum_path_rule(RuleWriter& rule, List<Meta> x, std::string_view equation) {
  EinsumRule(rule, x, equation).write_operands();
  rule << "?bytes";
}

void matmul_rule(RuleWriter& rule, Meta x, Meta y, bool transpose_x, bool transpose_y) {
  write_matmul_rule(rule, x, y, transpose_x, transpose_y);
}

// A bias or an activation needs the whole sum.
void fused_linear_rule(RuleWriter& rule, std::optional<Meta> bias, std::string_view activation,
                       bool transpose_weight) {
  const bool is_plain =
      opdock::einsum::activation_named(activation) == opdock::einsum::Activation::none && !bias;
  rule << "... k, " << (transpose_weight ? "n k" : "k n") << ", n -> ... n"
       << (is_plain ? "; sum k" : "");
}

}  // namespace standard_ops
