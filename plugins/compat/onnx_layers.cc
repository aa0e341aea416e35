// ONNX has more forms of some of these layers than the standard ops do. Those are refused.
#include <algorithm>
#include <cmath>

#include "compat/onnx.h"
#include "compat/onnx_node.h"

namespace compat_ops {
namespace {

using namespace opdock;
using namespace onnx_node;

// Nothing while it is unknown.
std::optional<int64_t> rank_of(Node node, size_t index) {
  const Dims dims = dims_of(node, index);
  return dims ? std::optional(std::ssize(*dims)) : std::nullopt;
}

void require_first_output_alone(Node node) {
  for (size_t i = 1; i < node.output_size(outputs); ++i) {
    require(!node.has_output(outputs, i), "only its first output is mapped");
  }
}

void require_floats(Node node, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    require(!node.has_input(inputs, i) || (dtype_of_data(node).is_float() &&
                                           node.input(inputs, i)->dtype() == dtype_of_data(node)),
            "only inputs of one float dtype are mapped");
  }
}

// An integer stays one, so that it can scale integers.
ArgumentSource coefficient(Node node, const char* name) {
  const double value = node.attr(name, 1.0);
  const bool is_whole = std::abs(value) < 0x1p53 && value == std::trunc(value);
  return is_whole ? constant(static_cast<int64_t>(value)) : constant(value);
}

KernelSignature gemm(Node node) {
  require_at_most(node, 3);
  require(rank_of(node, 0).value_or(2) == 2 && rank_of(node, 1).value_or(2) == 2,
          "A and B must be matrices");
  const bool has_c = node.has_input(inputs, 2);
  for (const size_t i : {1, 2}) {
    require(!node.has_input(inputs, i) || node.input(inputs, i)->dtype() == dtype_of_data(node),
            "input ", i, " has another dtype than input 0");
  }
  const bool transposes_a = node.attr("transA", false);
  const bool transposes_b = node.attr("transB", false);
  const Dims b = dims_of(node, 1);
  const int64_t columns = b ? (*b)[transposes_b ? 0 : 1] : OPDOCK_DIM_UNKNOWN;
  const bool adds_bias =
      !has_c || (columns >= 0 && dims_of(node, 2) == Ints{columns} && node.attr("beta", 1.0) == 1);
  if (adds_bias && !transposes_a && node.attr("alpha", 1.0) == 1 &&
      dtype_of_data(node).is_float()) {
    return {
        "fused_linear", {input(0), input(1), input(2)}, {{}, constant(transposes_b)}, {outputs}};
  }
  KernelSignature general{
      "compat.scaled_matmul",
      {input(0), input(1)},
      {constant(transposes_a), constant(transposes_b), coefficient(node, "alpha")},
      {outputs}};
  if (!has_c) return general;
  general.name = "compat.gemm";
  general.inputs.push_back(input(2));
  general.attributes.push_back(coefficient(node, "beta"));
  return general;
}

// What ONNX Runtime's adapter shows for a MatMul or Gemm with the bias and activation after it.
KernelSignature linear(Node node) {
  require_floats(node, 3);
  return {"fused_linear",
          {input(0), input(1), input(2)},
          {"activation", constant(node.attr("transB", false))},
          {outputs}};
}

KernelSignature attention(Node node) {
  require_opset(node, 23);
  require_first_output_alone(node);
  require_floats(node, 3);
  for (size_t i = 4; i < node.input_size(inputs); ++i) {
    require(!node.has_input(inputs, i), "a cache of keys and values is not mapped");
  }
  require(rank_of(node, 0).value_or(4) == 4 || !node.has_attr("q_num_heads"),
          "heads that lie within the last axis are not mapped");
  require(node.attr("softcap", 0.0) == 0, "softcap is not mapped");
  for (const char* name : {"left_window_size", "right_window_size"}) {
    require(node.attr<int64_t>(name, -1) == -1, "a window is not mapped");
  }
  require(std::isfinite(node.attr("scale", 1.0)), "scale is not finite");
  if (node.has_input(inputs, 3)) {
    const DType dtype = node.input(inputs, 3)->dtype();
    require(dtype.is_bool() || dtype == dtype_of_data(node), "the mask has another dtype");
    // ONNX pads a mask that is shorter than the keys, where the op would broadcast it.
    const Dims mask = dims_of(node, 3);
    const Dims keys = dims_of(node, 1);
    require(!mask || !keys || mask->empty() || keys->size() < 2 || mask->back() != 1 ||
                (*keys)[keys->size() - 2] <= 1,
            "a mask that is shorter than the keys is not mapped");
  }
  return {"attention",
          {input(0), input(1), input(2), input(3)},
          {constant(node.attr("is_causal", false)), "scale"},
          {{outputs, 0}}};
}

// Returns the first of the axes to normalise over. The weights must have those axes' shape.
int64_t check_normalization(Node node) {
  require_first_output_alone(node);
  require_floats(node, 3);
  const auto axis = node.attr<int64_t>("axis", -1);
  const Dims dims = dims_of(node, 0);
  for (size_t i = 1; dims && i < node.input_size(inputs); ++i) {
    const Dims weight = node.has_input(inputs, i) ? dims_of(node, i) : Dims();
    require(!weight ||
                std::ssize(*weight) == std::ssize(*dims) - normalize_axis(axis, std::ssize(*dims)),
            "a weight that is broadcast is not mapped");
  }
  return axis;
}

KernelSignature layer_normalization(Node node) {
  const int64_t axis = check_normalization(node);
  return {"layer_norm",
          {input(0), input(1), input(2)},
          {constant(node.attr("epsilon", double{1e-5F})), constant(axis)},
          {{outputs, 0}}};
}

KernelSignature rms_normalization(Node node) {
  const int64_t axis = check_normalization(node);
  require(axis == -1 || axis + 1 == rank_of(node, 0), "only the last axis is mapped");
  return {"rms_norm",
          {input(0), input(1)},
          {constant(node.attr("epsilon", double{1e-5F}))},
          {{outputs, 0}}};
}

// The op refuses a negative index.
KernelSignature gather(Node node) {
  require_floats(node, 1);
  require(node.attr<int64_t>("axis", 0) == 0 && rank_of(node, 0).value_or(2) == 2,
          "only the rows of a matrix are mapped");
  return {"embedding", {input(1), input(0)}, {}, {outputs}};
}

}  // namespace

void add_onnx_layer_mappings(PluginBuilder& plugin) {
  const std::pair<const char*, MappingFunction> mappings[] = {
      {"Attention", attention},
      {"Gather", gather},
      {"Gemm", gemm},
      {"LayerNormalization", layer_normalization},
      {"RMSNormalization", rms_normalization},
      {"SimplifiedLayerNormalization", rms_normalization},
      {"opdock.Linear", linear}};
  for (const auto& [type, function] : mappings) add_mapping(plugin, "onnx", type, function);
}

}  // namespace compat_ops
