// The one parser of einsum's equations. Inference, planning and gradients all read its result.
#pragma once

#include <array>
#include <cstddef>
#include <memory_resource>
#include <span>
#include <string_view>
#include <vector>

namespace opdock::einsum {

// One letter in UTF-8, or the ellipsis. Labels compare in the order of their code points.
using Label = std::string_view;
inline constexpr Label ellipsis = "...";

// The labels of one operand, or of the output.
using Term = std::span<const Label>;

bool has_ellipsis(Term term);

// Borrows the text that it is made from. One of ordinary length takes nothing from the heap.
class Equation {
 public:
  // Throws unless the text is an equation for `operand_count` operands.
  Equation(std::string_view text, size_t operand_count);

  size_t operand_count() const { return starts_.size() - 1; }
  Term operand(size_t index) const {
    return Term(labels_).subspan(starts_[index], starts_[index + 1] - starts_[index]);
  }
  // Without an arrow: the ellipsis, then the labels that occur once, in order.
  Term output() const { return Term(labels_).subspan(starts_.back()); }

  // The operands' labels, each once and in order, without the ellipsis.
  std::span<const Label> alphabet() const { return alphabet_; }
  size_t position_of(Label label) const;
  bool has_operand_ellipsis() const;

  // How many axes the operand's ellipsis stands for. Throws if the rank doesn't suit its labels.
  int ellipsis_rank(size_t index, int rank) const;

 private:
  bool read_terms();
  void complete_output(bool is_explicit);

  std::string_view text_;
  std::array<std::byte, 4096> storage_;
  std::pmr::monotonic_buffer_resource arena_{storage_.data(), storage_.size()};
  std::pmr::vector<Label> labels_{&arena_};
  // Where each operand starts in `labels_`, and then where the output does.
  std::pmr::vector<size_t> starts_{&arena_};
  std::pmr::vector<Label> alphabet_{&arena_};
};

}  // namespace opdock::einsum
