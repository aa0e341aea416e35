// A rule, parsed: "... m k, ... k n -> ... m n; sum k". docs/reference/rules.md gives the language.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "core/base/arena.h"

namespace opdock::core {

enum class Reducer : uint8_t { none, sum, mean, prod, max, min, any, all };

// "sum", and nothing for none.
std::string_view name_of(Reducer reducer);

struct Factor {
  std::string_view name;
  bool is_whole = false;      // !c
  bool is_found = false;      // ?n
  bool needs_offset = false;  // @v
  bool is_in_input = false;
  Reducer reducer = Reducer::none;
};

// One axis, or with `ellipsis` a run of them.
struct Term {
  enum class Kind : uint8_t { factor, literal, any, ellipsis, product };

  Kind kind = Kind::any;
  bool broadcasts = false;  // #c
  int32_t factor = 0;       // an index into Rule::factors
  int64_t literal = 0;
  std::span<const Term> parts;  // of a product: factors and literals
};

// The axes of one tensor.
struct Operand {
  std::span<const Term> terms;
  bool has_ellipsis = false;
  bool is_unspecified = false;  // *

  // How many axes it has besides the ellipsis.
  int fixed_rank() const { return static_cast<int>(terms.size()) - (has_ellipsis ? 1 : 0); }
};

// What the rule says of one tensor argument or output.
struct Slot {
  std::span<const Operand> operands;
  bool is_itemized = false;  // in brackets, with an operand for each item of a list

  const Operand& operand(size_t item) const { return operands[is_itemized ? item : 0]; }
};

// It points into the text and the arena that it was parsed with.
struct Rule {
  std::string_view text;
  std::span<const Slot> inputs;
  std::span<const Slot> outputs;
  std::span<const Factor> factors;  // the first stands for the ellipsis
};

// For an op with this many tensor arguments and outputs.
Rule parse_rule(std::string_view text, size_t input_count, size_t output_count, Arena& arena);

}  // namespace opdock::core
