#include "hosts/engines/onnxruntime/substitute/patterns.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace opdock::onnxruntime {
namespace {

using Ints = std::vector<int64_t>;
using Nodes = std::vector<GraphNode*>;

// Each of these takes null, and gives null if there is no such node or value.

GraphNode* producer(const GraphValue* value, std::string_view type) {
  GraphNode* node = value != nullptr ? value->producer : nullptr;
  return node != nullptr && node->type == type ? node : nullptr;
}

// The producer, if nothing else reads the value.
GraphNode* private_producer(const GraphValue* value, std::string_view type) {
  GraphNode* node = producer(value, type);
  return node != nullptr && value->consumers.size() == 1 && !value->is_graph_output ? node
                                                                                    : nullptr;
}

GraphNode* consumer(const GraphValue* value, std::string_view type) {
  if (value == nullptr) return nullptr;
  const auto found = std::ranges::find(value->consumers, type, &GraphNode::type);
  return found != value->consumers.end() ? *found : nullptr;
}

GraphValue* output_of(const GraphNode* node) { return node != nullptr ? node->output() : nullptr; }
GraphNode* next(const GraphNode* node, std::string_view type) {
  return consumer(output_of(node), type);
}

// The input of an Add or Mul that is not `value`.
GraphValue* other_input(const GraphNode* node, const GraphValue* value) {
  if (node == nullptr) return nullptr;
  if (node->input(0) == value) return node->input(1);
  return node->input(1) == value ? node->input(0) : nullptr;
}

std::optional<double> number_in(const GraphValue* value) {
  return value != nullptr ? value->number() : std::nullopt;
}

// To the precision of the value's dtype.
bool is_number(const GraphValue* value, double expected) {
  const std::optional<double> number = number_in(value);
  if (!number) return false;
  const size_t size = value->dtype.size();
  const double tolerance = size == 2 ? 4e-3 : size == 4 ? 2e-7 : 1e-15;
  return std::abs(*number - expected) <= tolerance * std::abs(expected);
}

bool is_constant_vector(const GraphValue* value) {
  return value != nullptr && value->is_constant && value->rank() == 1 && value->numel() > 1;
}

// The factor of a Mul or Div by a constant number, and its other input.
std::optional<std::pair<double, GraphValue*>> as_scaling(const GraphNode* node) {
  if (node == nullptr) return std::nullopt;
  if (const std::optional<double> right = number_in(node->input(1))) {
    return std::pair(node->type == "Div" ? 1 / *right : *right, node->input(0));
  }
  const std::optional<double> left = number_in(node->input(0));
  if (left && node->type == "Mul") return std::pair(*left, node->input(1));
  return std::nullopt;
}

// ONNX Runtime gives a claimed node no place for an output that nothing reads.
bool is_read(const GraphValue* value) {
  return value != nullptr && (value->is_graph_output || !value->consumers.empty());
}

bool is_closed(const Pattern& pattern) {
  const auto is_member = [&](GraphNode* node) { return std::ranges::count(pattern.members, node); };
  return std::ranges::all_of(pattern.members, [&](const GraphNode* node) {
    const GraphValue* value = node->output();
    if (node->is_taken || node->has_other_attributes || node->outputs.size() != 1) return false;
    if (value == pattern.outputs[0].value) return is_read(value);
    return !value->is_graph_output && std::ranges::all_of(value->consumers, is_member);
  });
}

std::vector<Pattern> closed_ones(std::vector<Pattern> patterns) {
  std::erase_if(patterns, std::not_fn(is_closed));
  return patterns;
}

Pattern layer(const char* type, Nodes members, std::vector<Operand> inputs,
              graph::Attributes attributes) {
  const GraphValue* output = members.back()->output();
  return {.members = std::move(members),
          .type = type,
          .title = text(type, " (pattern)"),
          .name = type,
          .inputs = std::move(inputs),
          .outputs = {{output}},
          .attributes = std::move(attributes)};
}

// ---- Activations

struct Activation {
  std::string name;  // as fused_linear has it
  Nodes members;     // the one that gives the result last
};

// x * (1 + erf(x / sqrt(2))) * 0.5, with the three factors in any order.
Nodes match_gelu(const GraphValue* x, GraphNode* first) {
  const bool divides = first->type == "Div" && first->input(0) == x &&
                       is_number(first->input(1), std::numbers::sqrt2);
  const bool multiplies =
      first->type == "Mul" && is_number(other_input(first, x), std::numbers::sqrt2 / 2);
  GraphNode* erf = divides || multiplies ? next(first, "Erf") : nullptr;
  GraphNode* add = next(erf, "Add");
  GraphNode* product = next(add, "Mul");
  if (product == nullptr || !is_number(other_input(add, erf->output()), 1)) return {};
  const GraphValue* factor = other_input(product, add->output());
  if (GraphNode* half = producer(factor, "Mul"); is_number(other_input(half, x), 0.5)) {
    return {first, erf, add, half, product};
  }
  GraphNode* last = next(product, "Mul");
  const GraphValue* third = other_input(last, product->output());
  const bool fits =
      (factor == x && is_number(third, 0.5)) || (third == x && is_number(factor, 0.5));
  return fits ? Nodes{first, erf, add, product, last} : Nodes{};
}

// The activation of x that starts with `first`.
std::optional<Activation> match_activation(const GraphValue* x, GraphNode* first) {
  if (first->type == "Relu") return Activation{"relu", {first}};
  if (first->type == "Gelu") {
    const bool is_tanh = first->attribute<std::string>("approximate", "none") == "tanh";
    return Activation{is_tanh ? "gelu_tanh" : "gelu", {first}};
  }
  if (GraphNode* product = first->type == "Sigmoid" ? next(first, "Mul") : nullptr) {
    if (other_input(product, first->output()) == x) return Activation{"silu", {first, product}};
  }
  const Nodes gelu = match_gelu(x, first);
  return gelu.empty() ? std::nullopt : std::optional(Activation{"gelu", gelu});
}

std::vector<Pattern> activation(GraphNode& node) {
  for (const GraphValue* x : node.inputs) {
    const auto found = x != nullptr ? match_activation(x, &node) : std::nullopt;
    if (!found || found->members.size() == 1) continue;
    return closed_ones(
        {layer(found->name == "silu" ? "Swish" : "Gelu", found->members, {{x}}, {})});
  }
  return {};
}

// ---- Linear layers

std::vector<Pattern> linear(GraphNode& node) {
  const bool is_gemm = node.type == "Gemm";
  if (!is_gemm && node.type != "MatMul") return {};
  const GraphValue* weight = node.input(1);
  const int64_t transposes = node.attribute<int64_t>("transB", 0);
  if (!weight->is_constant || weight->rank() != 2 || node.attribute<int64_t>("transA", 0) != 0 ||
      node.attribute("alpha", 1.0) != 1 || node.attribute("beta", 1.0) != 1) {
    return {};
  }
  const auto is_bias = [&](const GraphValue* value) {
    return is_constant_vector(value) && value->numel() == (*weight->dims)[transposes != 0 ? 0 : 1];
  };
  if (node.input(2) != nullptr && !is_bias(node.input(2))) return {};

  Pattern pattern = layer("opdock.Linear", {&node}, {{node.input(0)}, {weight}, {node.input(2)}},
                          {{"transB", transposes}});
  pattern.title = pattern.name = node.type;
  std::vector<Pattern> found;
  const auto extend = [&](const Nodes& more, std::string_view title) {
    pattern.members.insert(pattern.members.end(), more.begin(), more.end());
    pattern.outputs = {{more.back()->output()}};
    pattern.title += text('+', title);
    found.insert(found.begin(), pattern);
  };
  GraphNode* add = node.input(2) == nullptr ? next(&node, "Add") : nullptr;
  if (const GraphValue* bias = other_input(add, node.output()); is_bias(bias)) {
    pattern.inputs[2] = {bias};
    extend({add}, "Add");
  }
  const GraphValue* sum = pattern.outputs[0].value;
  for (GraphNode* first : sum->consumers) {
    if (const std::optional<Activation> after = match_activation(sum, first)) {
      pattern.attributes["activation"] = after->name;
      extend(after->members, after->name == "relu"   ? "Relu"
                             : after->name == "silu" ? "Swish"
                                                     : "Gelu");
      break;
    }
  }
  return closed_ones(std::move(found));
}

// ---- Normalisation

bool is_last_axis(double axis, const GraphValue* value) {
  return axis == -1 || (value->rank() > 0 && axis == value->rank() - 1);
}

bool is_mean_of_rows(const GraphNode* node) {
  if (node == nullptr || node->attribute<int64_t>("keepdims", 1) == 0) return false;
  const auto axes = node->attribute("axes", Ints());
  const std::optional<double> axis = axes.size() == 1 ? axes[0] : number_in(node->input(1));
  return axis && is_last_axis(*axis, node->input(0));
}

struct Normalization {
  Nodes members;
  const GraphValue* weight;
  double epsilon;
};

// x / sqrt(mean(x * x) + epsilon) * weight, where the division may be a product with 1 / sqrt(...).
std::optional<Normalization> match_rms(const GraphValue* x) {
  GraphNode* square = consumer(x, "Pow");
  if (square == nullptr || square->input(0) != x || number_in(square->input(1)) != 2) return {};
  GraphNode* mean = next(square, "ReduceMean");
  GraphNode* add = next(mean, "Add");
  GraphNode* root = next(add, "Sqrt");
  const std::optional<double> epsilon = number_in(other_input(add, output_of(mean)));
  if (root == nullptr || !epsilon || !is_mean_of_rows(mean)) return {};
  Nodes members{square, mean, add, root};

  GraphNode* divide = next(root, "Div");
  if (divide != nullptr && divide->input(1) != root->output()) return {};
  if (divide == nullptr || divide->input(0) != x) {
    GraphNode* inverse = divide != nullptr ? divide : next(root, "Reciprocal");
    if (divide != nullptr && number_in(divide->input(0)) != 1) return {};
    divide = next(inverse, "Mul");
    if (other_input(divide, output_of(inverse)) != x) return {};
    members.push_back(inverse);
  }
  GraphNode* scale = next(divide, "Mul");
  const GraphValue* weight = other_input(scale, divide->output());
  if (!is_constant_vector(weight)) return {};
  members.insert(members.end(), {divide, scale});
  return Normalization{members, weight, *epsilon};
}

std::vector<Pattern> layer_normalization(GraphNode& node) {
  if (node.type != "ReduceMean" || !is_mean_of_rows(&node)) return {};
  GraphNode* centre = next(&node, "Sub");
  if (centre == nullptr || centre->input(0) != node.input(0)) return {};
  std::optional<Normalization> found = match_rms(centre->output());
  if (!found) return {};
  Nodes& members = found->members;
  members.insert(members.begin(), {&node, centre});
  GraphNode* shift = next(members.back(), "Add");
  const GraphValue* bias = other_input(shift, members.back()->output());
  const bool has_bias = is_constant_vector(bias);
  if (has_bias) members.push_back(shift);
  return closed_ones({layer("LayerNormalization", members,
                            {{node.input(0)}, {found->weight}, {has_bias ? bias : nullptr}},
                            {{"epsilon", found->epsilon}})});
}

std::vector<Pattern> rms_normalization(GraphNode& node) {
  const auto found = node.type == "Pow" ? match_rms(node.input(0)) : std::nullopt;
  if (!found) return {};
  return closed_ones({layer("RMSNormalization", found->members, {{node.input(0)}, {found->weight}},
                            {{"epsilon", found->epsilon}})});
}

// ---- Attention

// Goes back from an input of a MatMul, through constant factors and a Transpose.
class AttentionInputs {
 public:
  GraphValue* skip_factors(GraphValue* value) {
    for (const char* type : {"Mul", "Div", "Mul"}) {
      GraphNode* node = private_producer(value, type);
      if (const auto scaling = as_scaling(node)) {
        members.push_back(node);
        scale *= scaling->first;
        value = scaling->second;
      }
    }
    return value;
  }

  Operand skip_transpose(const GraphValue* value) {
    GraphNode* node = private_producer(value, "Transpose");
    const Ints perm = node != nullptr ? node->attribute("perm", Ints()) : Ints();
    if (perm.empty()) return {value};
    members.push_back(node);
    return {node->input(0), perm};
  }

  // Returns whether the scores are a product of queries and keys.
  bool read_scores(GraphValue* scores) {
    GraphNode* product = producer(skip_factors(scores), "MatMul");
    if (product == nullptr) return false;
    members.push_back(product);
    query = skip_transpose(skip_factors(product->input(0)));
    key = skip_transpose(skip_factors(product->input(1)));
    key.swaps_last_axes = true;
    return true;
  }

  Nodes members;
  double scale = 1;
  Operand query;
  Operand key;
};

// softmax(scale * q k^T + mask) v, with the Transposes around it as views.
std::vector<Pattern> attention(GraphNode& softmax) {
  if (softmax.type != "Softmax") return {};
  // ONNX Runtime has filled in the default, which depends on the opset.
  const auto axis = static_cast<double>(softmax.attribute<int64_t>("axis", 0));
  if (!is_last_axis(axis, softmax.input(0))) return {};
  AttentionInputs found;
  const GraphValue* mask = nullptr;
  if (GraphNode* add = producer(softmax.input(0), "Add")) {
    for (size_t side = 0; side < 2 && mask == nullptr; ++side) {
      found = {{add}};
      if (found.read_scores(add->input(side))) mask = add->input(1 - side);
    }
    if (mask == nullptr) return {};
  } else if (!found.read_scores(softmax.input(0))) {
    return {};
  }
  Nodes& members = found.members;
  members.push_back(&softmax);

  GraphNode* is_nan = next(&softmax, "IsNaN");
  GraphNode* where = next(is_nan, "Where");
  if (where != nullptr) {
    if (number_in(where->input(1)) != 0 || where->input(2) != softmax.output()) return {};
    members.insert(members.end(), {is_nan, where});
  }
  const GraphValue* weights = members.back()->output();
  GraphNode* product = consumer(weights, "MatMul");
  if (product == nullptr || product->input(0) != weights || product->input(1) == weights) return {};
  const Operand value = found.skip_transpose(product->input(1));
  members.push_back(product);

  Pattern pattern = layer("Attention", members, {found.query, found.key, value, {mask}},
                          {{"scale", found.scale}});
  pattern.doubt = where != nullptr ? Pattern::Doubt::nan_row : Pattern::Doubt::zero_row;
  std::vector<Pattern> patterns{pattern};
  GraphNode* transpose = next(product, "Transpose");
  if (const Ints perm = transpose != nullptr ? transpose->attribute("perm", Ints()) : Ints();
      !perm.empty()) {
    Ints inverse(perm.size());
    for (size_t i = 0; i < perm.size(); ++i) inverse.at(perm[i]) = static_cast<int64_t>(i);
    pattern.members.push_back(transpose);
    pattern.outputs = {{transpose->output(), inverse}};
    patterns.insert(patterns.begin(), pattern);
  }
  return closed_ones(std::move(patterns));
}

}  // namespace

std::optional<std::vector<int64_t>> Operand::axes_for(int rank) const {
  Ints axes(std::max(rank, 0));
  std::iota(axes.begin(), axes.end(), 0);
  if (rank < (swaps_last_axes ? 2 : 0)) return std::nullopt;
  if (!perm.empty() && !std::ranges::is_permutation(perm, axes)) return std::nullopt;
  if (!perm.empty()) axes = perm;
  if (swaps_last_axes) std::swap(axes[rank - 2], axes[rank - 1]);
  return axes;
}

Pattern single_node(GraphNode& node, const Graph& graph) {
  const auto opset = graph.opsets.find(node.domain);
  Pattern pattern{.members = {&node},
                  .type = node.type,
                  .version = opset != graph.opsets.end() ? opset->second : 0,
                  .title = node.type,
                  .name = node.type,
                  .attributes = node.attributes};
  for (const GraphValue* input : node.inputs) pattern.inputs.push_back({input});
  for (const GraphValue* output : node.outputs) {
    pattern.outputs.push_back({is_read(output) ? output : nullptr});
  }
  if (node.type == "Attention") pattern.doubt = Pattern::Doubt::zero_row;
  return pattern;
}

std::span<const Matcher> matchers() {
  static constexpr Matcher all[] = {attention, layer_normalization, rms_normalization, linear,
                                    activation};
  return all;
}

}  // namespace opdock::onnxruntime
