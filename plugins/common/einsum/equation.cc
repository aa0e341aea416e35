#include "common/einsum/equation.h"

#include <opdock/abi.h>
#include <opdock/error.h>

#include <algorithm>
#include <bit>
#include <cstdint>

namespace opdock::einsum {
namespace {

struct Character {
  std::string_view bytes;
  char32_t code;
};

// "ßa" starts with {"ß", 0xdf}.
Character first_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const auto size = static_cast<size_t>(std::countl_one(lead));
  if (size == 0) return {text.substr(0, 1), lead};
  bool is_valid = size >= 2 && size <= 4 && size <= text.size();
  char32_t code = lead & (0x7fU >> size);
  for (size_t i = 1; is_valid && i < size; ++i) {
    const auto next = static_cast<uint8_t>(text[i]);
    is_valid = std::countl_one(next) == 1;
    code = code << 6 | (next & 0x3fU);
  }
  constexpr char32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
  require(is_valid && code >= smallest[size] && code <= 0x10ffff, "the equation is not UTF-8");
  return {text.substr(0, size), code};
}

struct Range {
  char32_t first;
  char32_t last;
};

constexpr Range spaces[] = {{'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},    {0x2000, 0x200b},
                            {0x202f, 0x202f}, {0x3000, 0x3000}, {0xfeff, 0xfeff}};

// Controls, digits, accents, punctuation and arrows: what a word processor or an input method may
// slip into an equation. All else is a label, as programs that number their labels expect.
constexpr Range non_letters[] = {
    {0, '@'},         {'[', '`'},       {'{', 0xa9},       {0xab, 0xb4},     {0xb6, 0xb9},
    {0xbb, 0xbf},     {0x2000, 0x2070}, {0x2190, 0x2bff},  {0x3001, 0x3004}, {0x3008, 0x3020},
    {0xd800, 0xdfff}, {0xff01, 0xff20}, {0x1f000, 0x1faff}};

bool is_in(std::span<const Range> ranges, char32_t code) {
  return std::ranges::any_of(ranges, [&](Range r) { return r.first <= code && code <= r.last; });
}

std::string spelled(Term term) {
  std::string out;
  for (const Label label : term) out += label;
  return out;
}

}  // namespace

bool has_ellipsis(Term term) { return std::ranges::find(term, ellipsis) != term.end(); }

Equation::Equation(std::string_view text, size_t operand_count) : text_(text) {
  require(text.size() <= OPDOCK_MAX_TEXT_SIZE, "the equation has ", text.size(),
          " bytes, but the limit is ", OPDOCK_MAX_TEXT_SIZE);
  require(operand_count > 0, "x is empty, but there must be at least one operand");
  labels_.reserve(text.size() + 1);
  const bool is_explicit = read_terms();
  require(this->operand_count() == operand_count, "the equation \"", text, "\" has ",
          this->operand_count(), " operands, but x has ", operand_count);
  complete_output(is_explicit);
}

// Returns whether there is an arrow.
bool Equation::read_terms() {
  bool has_arrow = false;
  starts_.push_back(0);
  for (std::string_view rest = text_; !rest.empty();) {
    const Character next = first_character(rest);
    std::string_view token = next.bytes;
    if (rest.starts_with("->") || next.code == ',') {
      require(!has_arrow, "the equation \"", text_, "\" has more than one output");
      has_arrow = next.code != ',';
      token = has_arrow ? "->" : ",";
      starts_.push_back(labels_.size());
    } else if (rest.starts_with(ellipsis)) {
      require(!has_ellipsis(Term(labels_).subspan(starts_.back())), "the equation \"", text_,
              "\" has two ellipses in one term");
      token = ellipsis;
      labels_.push_back(token);
    } else if (!is_in(spaces, next.code)) {
      require(next.code != 0, "the equation has a NUL character");
      require(!is_in(non_letters, next.code), "the equation \"", text_, "\" has '", token,
              "' where a letter, \",\", \"...\" or \"->\" should be");
      labels_.push_back(token);
    }
    rest.remove_prefix(token.size());
  }
  if (!has_arrow) starts_.push_back(labels_.size());
  return has_arrow;
}

void Equation::complete_output(bool is_explicit) {
  alphabet_.assign(labels_.begin(), labels_.begin() + static_cast<ptrdiff_t>(starts_.back()));
  std::erase(alphabet_, ellipsis);
  std::ranges::sort(alphabet_);
  if (!is_explicit) {
    if (has_operand_ellipsis()) labels_.push_back(ellipsis);
    for (const Label label : alphabet_) {
      if (std::ranges::equal_range(alphabet_, label).size() == 1) labels_.push_back(label);
    }
  }
  alphabet_.erase(std::unique(alphabet_.begin(), alphabet_.end()), alphabet_.end());
  for (const Label label : output()) {
    require(label == ellipsis || std::ranges::binary_search(alphabet_, label), "the equation \"",
            text_, "\" has the label ", label, " in its output, but in no operand");
  }
}

size_t Equation::position_of(Label label) const {
  return std::ranges::lower_bound(alphabet_, label) - alphabet_.begin();
}

bool Equation::has_operand_ellipsis() const {
  return has_ellipsis(Term(labels_).first(starts_.back()));
}

int Equation::ellipsis_rank(size_t index, int rank) const {
  const Term term = operand(index);
  const bool is_open = has_ellipsis(term);
  const int named = static_cast<int>(term.size()) - (is_open ? 1 : 0);
  if (is_open ? rank < named : rank != named) {
    fail(ErrorCode::invalid_argument, "x[", index, "] has rank ", rank, ", but its term \"",
         spelled(term), "\" needs ", is_open ? "at least " : "", named);
  }
  return rank - named;
}

}  // namespace opdock::einsum
