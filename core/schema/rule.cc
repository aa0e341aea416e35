#include "core/schema/rule.h"

#include <opdock/abi.h>
#include <opdock/error.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <functional>

#include "core/schema/scanner.h"

namespace opdock::core {
namespace {

constexpr int32_t ellipsis = 0;
constexpr std::array<std::string_view, 8> reducer_names{"",    "sum", "mean", "prod",
                                                        "max", "min", "any",  "all"};

class RuleParser {
 public:
  RuleParser(std::string_view text, Arena& arena)
      : text_(text),
        scanner_(text, "rule"),
        arena_(arena),
        factors_(arena),
        index_(arena.make_array<int32_t>(std::bit_ceil(text.size() + 2))) {
    factors_.push_back({"..."});
  }

  Rule parse(size_t input_count, size_t output_count) {
    // A rule function that writes " d0" for each axis starts with a space.
    Rule rule{text_.substr(std::min(text_.find_first_not_of(' '), text_.size()))};
    if (input_count > 0 || scanner_.peek() != '-') rule.inputs = slots();
    scanner_.expect("->");
    in_outputs_ = true;
    rule.outputs = slots();
    while (scanner_.take(";")) reduction();
    scanner_.expect_end();
    rule.factors = factors_.items();

    require(rule.inputs.size() == input_count, "the rule has ", rule.inputs.size(),
            " operands before the arrow, but the op has ", input_count, " tensor arguments");
    require(rule.outputs.size() == output_count, "the rule has ", rule.outputs.size(),
            " operands after the arrow, but the op has ", output_count, " outputs");
    return rule;
  }

 private:
  std::span<const Slot> slots() {
    ArenaList<Slot> slots(arena_);
    do {
      const bool is_itemized = scanner_.take("[");
      ArenaList<Operand> operands(arena_);
      do {
        operands.push_back(operand());
      } while (is_itemized && scanner_.take(","));
      if (is_itemized) scanner_.expect("]");
      slots.push_back({operands.items(), is_itemized});
    } while (scanner_.take(","));
    return slots.items();
  }

  Operand operand() {
    if (scanner_.take("*")) return {.is_unspecified = true};
    Operand operand;
    ArenaList<Term> terms(arena_);
    while (!scanner_.at_end() && std::string_view(",;]-").find(scanner_.peek()) == npos) {
      const bool is_ellipsis = terms.push_back(term()).kind == Term::Kind::ellipsis;
      require(!is_ellipsis || !operand.has_ellipsis, "an operand of the rule has ... twice");
      operand.has_ellipsis |= is_ellipsis;
    }
    operand.terms = terms.items();
    require(operand.fixed_rank() <= OPDOCK_MAX_RANK, "an operand of the rule has rank ",
            operand.fixed_rank(), ", but the limit is ", OPDOCK_MAX_RANK);
    return operand;
  }

  Term term() {
    if (!scanner_.take("(")) return simple_term();
    ArenaList<Term> parts(arena_);
    do {
      const Term& part = parts.push_back(simple_term());
      require(
          (part.kind == Term::Kind::factor && !part.broadcasts) || part.kind == Term::Kind::literal,
          "a product in the rule may hold only factors and numbers");
    } while (!scanner_.take(")"));
    return {.kind = Term::Kind::product, .parts = parts.items()};
  }

  Term simple_term() {
    if (scanner_.peek() >= '0' && scanner_.peek() <= '9') return literal();
    bool is_whole = scanner_.take("!");
    const bool broadcasts = scanner_.take("#");
    is_whole |= scanner_.take("!");
    const bool is_found = scanner_.take("?");
    const bool needs_offset = scanner_.take("@");

    const std::string_view name = scanner_.take("...") ? "..." : scanner_.take_word();
    if (name.empty()) scanner_.fail_expecting("a factor");
    if (name == "_") return {Term::Kind::any};
    require(!broadcasts || !in_outputs_, "the rule has #", name, " in an output");
    require(!is_found || in_outputs_, "the rule has ?", name, " in an input");

    const int32_t index = find_or_add(name);
    Factor& factor = factors_.items()[index];
    factor.is_in_input |= !in_outputs_;
    factor.is_whole |= is_whole;
    factor.is_found |= is_found;
    factor.needs_offset |= needs_offset;
    require(!is_found || !factor.is_in_input, "the rule has ?", name, ", but an input gives it");
    return {index == ellipsis ? Term::Kind::ellipsis : Term::Kind::factor, broadcasts, index};
  }

  Term literal() {
    const std::string_view ahead = scanner_.rest();
    Term term{Term::Kind::literal};
    const auto [end, error] = std::from_chars(ahead.begin(), ahead.end(), term.literal);
    if (error != std::errc()) scanner_.fail_expecting("a size that fits 64 bits");
    scanner_.advance(end - ahead.begin());
    return term;
  }

  // sum k j
  void reduction() {
    const std::string_view word = scanner_.expect_name("a reducer");
    const auto* found = std::ranges::find(reducer_names, word);
    require(found != reducer_names.end(), "the rule has the reducer ", word,
            "; there are sum, mean, prod, max, min, any and all");
    while (!scanner_.at_end() && scanner_.peek() != ';') {
      const std::string_view name = scanner_.take("...") ? "..." : scanner_.take_word();
      if (name.empty()) scanner_.fail_expecting("a factor");
      const int32_t index = find_or_add(name);
      Factor& factor = factors_.items()[index];
      require(factor.is_in_input, "the rule reduces ", name, ", which is in no input",
              is_letter_of_input(name) ? "; factors need spaces, as in \"m k, k n -> m n\"" : "");
      factor.reducer = static_cast<Reducer>(found - reducer_names.begin());
      scanner_.take(",");
    }
  }

  bool is_letter_of_input(std::string_view name) {
    return name.size() == 1 && std::ranges::any_of(factors_.items(), [&](const Factor& factor) {
             return factor.is_in_input && factor.name.find(name) != npos;
           });
  }

  // The index is a hash table with more places than the text can have names; 0 is a free place.
  int32_t find_or_add(std::string_view name) {
    if (name == "...") return ellipsis;
    for (size_t place = std::hash<std::string_view>()(name);; ++place) {
      int32_t& entry = index_[place & (index_.size() - 1)];
      if (entry == 0) {
        entry = static_cast<int32_t>(factors_.size());
        factors_.push_back({name});
      }
      if (factors_.items()[entry].name == name) return entry;
    }
  }

  static constexpr size_t npos = std::string_view::npos;

  std::string_view text_;
  Scanner scanner_;
  Arena& arena_;
  ArenaList<Factor> factors_;
  std::span<int32_t> index_;
  bool in_outputs_ = false;
};

}  // namespace

std::string_view name_of(Reducer reducer) { return reducer_names[static_cast<size_t>(reducer)]; }

Rule parse_rule(std::string_view text, size_t input_count, size_t output_count, Arena& arena) {
  return RuleParser(text, arena).parse(input_count, output_count);
}

}  // namespace opdock::core
