// An equation bound to tensors: which labels each one has, and how it steps along them.
#pragma once

#include <opdock/span.h>
#include <opdock/value.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opdock::einsum {

struct Index {
  int label;
  int64_t stride;
};

// Each label at most once. One along which the tensor doesn't change is left out, so a broadcast
// costs nothing, and a diagonal is one index.
using Indices = std::vector<Index>;

bool has_label(const Indices& indices, int label);
// Zero for a label that is not there.
int64_t stride_of(const Indices& indices, int label);

// A tensor that is written. It is row-major, but for strides of zero on axes that are summed.
struct Destination {
  Indices indices;
  int64_t elements = 0;
  bool is_diagonal = false;  // then the indices reach only some of the elements
};

struct Network {
  // By label. Each axis of the ellipsis is a label too, named <0>, <1> and so on.
  std::vector<int64_t> sizes;
  std::vector<std::string> names;

  std::vector<Indices> operands;
  Destination output;

  // When differentiating: the result's gradient, and each operand's unless it is not wanted.
  Indices output_gradient;
  std::vector<std::optional<Destination>> gradients;
};

// Only shapes and strides are read, and they must have passed einsum's rule. When differentiating,
// `gradients` has a tensor or nothing for each operand.
Network bind(std::string_view equation, Span<const Value> operands,
             const Value& output_gradient = {}, Span<const Value> gradients = {});

// How many elements lie behind a tensor that is row-major but for strides of zero.
int64_t stored_elements(const TensorView& tensor);

}  // namespace opdock::einsum
