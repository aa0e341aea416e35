#include "common/einsum/network.h"

#include <algorithm>

#include "common/einsum/equation.h"

namespace opdock::einsum {
namespace {

// The label of each axis. Those of the ellipsis follow the alphabet, and are aligned at the right.
std::vector<int> axis_labels(const Equation& equation, Term term, int own_rank, int widest_rank) {
  std::vector<int> labels;
  const int end = static_cast<int>(equation.alphabet().size()) + widest_rank;
  for (const Label label : term) {
    if (label != ellipsis) {
      labels.push_back(static_cast<int>(equation.position_of(label)));
      continue;
    }
    for (int open = end - own_rank; open < end; ++open) labels.push_back(open);
  }
  return labels;
}

Destination locate(const std::vector<int>& labels, Span<const int64_t> shape,
                   Span<const int64_t> strides) {
  Destination found{.elements = 1};
  for (size_t axis = 0; axis < labels.size(); ++axis) {
    if (shape[axis] == 1 || strides[axis] == 0) continue;
    require(!__builtin_mul_overflow(found.elements, shape[axis], &found.elements),
            "a size overflows 64 bits");
    const auto same = std::ranges::find(found.indices, labels[axis], &Index::label);
    if (same == found.indices.end()) {
      found.indices.push_back({labels[axis], strides[axis]});
    } else {
      same->stride += strides[axis];
      found.is_diagonal = true;
    }
  }
  return found;
}

Destination locate(const std::vector<int>& labels, const Value& value) {
  const TensorView tensor(value.as.tensor);
  return locate(labels, tensor.shape(), tensor.strides());
}

Destination row_major(const std::vector<int>& labels, const std::vector<int64_t>& sizes) {
  std::vector<int64_t> shape(labels.size());
  std::vector<int64_t> strides(labels.size());
  int64_t stride = 1;
  for (size_t axis = labels.size(); axis-- > 0;) {
    shape[axis] = sizes[labels[axis]];
    strides[axis] = stride;
    require(!__builtin_mul_overflow(stride, shape[axis], &stride), "a size overflows 64 bits");
  }
  return locate(labels, shape, strides);
}

// An operand with a stride of zero needs the label all the same if its gradient has it. So does one
// operand of a label that all have dropped, or a sum along it would be counted once.
void restore_labels(Network& network, const std::vector<std::vector<int>>& labels) {
  for (size_t i = 0; i < network.gradients.size(); ++i) {
    if (!network.gradients[i]) continue;
    for (const Index index : network.gradients[i]->indices) {
      if (!has_label(network.operands[i], index.label)) {
        network.operands[i].push_back({index.label, 0});
      }
    }
  }
  std::vector<bool> is_held(network.sizes.size());
  for (const Indices& operand : network.operands) {
    for (const Index index : operand) is_held[index.label] = true;
  }
  for (size_t i = 0; i < labels.size(); ++i) {
    for (const int label : labels[i]) {
      if (is_held[label] || network.sizes[label] == 1) continue;
      network.operands[i].push_back({label, 0});
      is_held[label] = true;
    }
  }
}

}  // namespace

bool has_label(const Indices& indices, int label) {
  return std::ranges::find(indices, label, &Index::label) != indices.end();
}

int64_t stride_of(const Indices& indices, int label) {
  const auto found = std::ranges::find(indices, label, &Index::label);
  return found == indices.end() ? 0 : found->stride;
}

int64_t stored_elements(const TensorView& tensor) {
  if (tensor.raw()->data == nullptr) return 0;
  int64_t count = 1;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.stride(axis) != 0) count *= tensor.dim(axis);
  }
  return count;
}

Network bind(std::string_view equation_text, Span<const Value> operands,
             const Value& output_gradient, Span<const Value> gradients) {
  const Equation equation(equation_text, operands.size());
  const auto ellipsis_rank = [&](size_t i) {
    return equation.ellipsis_rank(i, operands[i].as.tensor->rank);
  };
  int widest = 0;
  for (size_t i = 0; i < operands.size(); ++i) widest = std::max(widest, ellipsis_rank(i));

  Network network;
  network.names.assign(equation.alphabet().begin(), equation.alphabet().end());
  for (int axis = 0; axis < widest; ++axis) network.names.push_back(text('<', axis, '>'));
  network.sizes.assign(network.names.size(), 1);

  std::vector<std::vector<int>> labels;
  for (size_t i = 0; i < operands.size(); ++i) {
    labels.push_back(axis_labels(equation, equation.operand(i), ellipsis_rank(i), widest));
    const Span<const int64_t> shape = TensorView(operands[i].as.tensor).shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != 1) network.sizes[labels[i][axis]] = shape[axis];
    }
    network.operands.push_back(locate(labels[i], operands[i]).indices);
    if (gradients.empty()) continue;
    network.gradients.emplace_back();
    if (gradients[i].type == OPDOCK_VALUE_TENSOR) {
      network.gradients[i] = locate(labels[i], gradients[i]);
    }
  }
  restore_labels(network, labels);

  const std::vector<int> output_labels = axis_labels(equation, equation.output(), widest, widest);
  network.output = row_major(output_labels, network.sizes);
  if (output_gradient.type == OPDOCK_VALUE_TENSOR) {
    network.output_gradient = locate(output_labels, output_gradient).indices;
  }
  return network;
}

}  // namespace opdock::einsum
