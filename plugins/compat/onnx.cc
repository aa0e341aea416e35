#include "compat/onnx.h"

#include <opdock/mapping.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "compat/onnx_node.h"

namespace compat_ops {
namespace {

using namespace opdock;
using namespace onnx_node;

// In opset 1 some counts are inputs with the data's own dtype. Nothing while they have no value.
std::optional<Ints> read_counts(Node node, size_t index) {
  const OpdockTensor* raw = node.required_input(inputs, index).tensor();
  if (raw == nullptr) return std::nullopt;
  const TensorView tensor(raw);
  require(tensor.rank() <= 1 && tensor.device().is_cpu(), "input ", index,
          " must be a number or a list of them, on the CPU");
  Ints counts(tensor.numel());
  const char* data = static_cast<const char*>(raw->data) + raw->byte_offset;
  const int64_t step = tensor.rank() == 1 ? tensor.stride(0) : 0;
  AllTypes::visit(tensor.dtype(), [&](auto element) {
    for (int64_t i = 0; i < std::ssize(counts); ++i) {
      std::memcpy(&element, data + i * step * int64_t{sizeof element}, sizeof element);
      counts[i] = convert<int64_t>(element);
    }
  });
  return counts;
}

// Before opset 7 the result has the shape of A, to which B is broadcast only on request.
KernelSignature arithmetic(Node node, const char* op) {
  require_at_most(node, 2);
  require_one_dtype(node);
  KernelSignature plain{op, {input(0), input(1)}, {}, {outputs}};
  if (!is_before(node, 7)) return plain;

  const bool broadcasts = node.attr("broadcast", false);
  const Dims a = dims_of(node, 0);
  const Dims b = dims_of(node, 1);
  const int64_t spare = a && b ? std::ssize(*a) - std::ssize(*b) : 0;
  int64_t axis = broadcasts ? node.attr("axis", spare) : 0;
  if (axis < 0 && a) axis += std::ssize(*a);
  if (a && b) {
    const auto fits = [&](int64_t from, int64_t to) {
      return from < 0 || to < 0 || from == to || (broadcasts && from == 1);
    };
    require(axis >= 0 && axis <= spare && (broadcasts || spare == 0) &&
                std::equal(b->begin(), b->end(), a->begin() + axis, fits),
            "B (shape ", *b, ") does not fit A (shape ", *a, ")",
            broadcasts ? text(" from axis ", axis, " on") : "; set broadcast to 1 if it should");
    if (axis == spare) return plain;
  }
  if (!broadcasts || !node.has_attr("axis")) return plain;
  return {"compat.aligned", plain.inputs, {constant(axis), constant(op)}, {outputs}};
}

// `axes` is an attribute until it becomes an input, in `opset`.
KernelSignature reduction(Node node, std::string op, int64_t opset) {
  const bool has_attribute = is_before(node, opset);
  require_at_most(node, has_attribute ? 1 : 2);
  require(has_attribute || !node.has_attr("axes"), "from opset ", opset,
          " on, axes is an input and not an attribute");
  const DType dtype = dtype_of_data(node);
  const bool may_do_nothing = !has_attribute && node.attr("noop_with_empty_axes", false);
  if (may_do_nothing && (!node.has_input(inputs, 1) || node.input(inputs, 1)->numel() == 0)) {
    return {"cast", {input(0)}, {constant(dtype)}, {outputs}};
  }
  ArgumentSource axes = has_attribute ? "axes" : input(1);
  // Which op this becomes depends on how many axes there are.
  if (may_do_nothing && node.input(inputs, 1)->numel() < 0) axes = constant(Attribute::unknown());
  const ArgumentSource keepdims = constant(node.attr("keepdims", true));
  if (op == "sum") return {op, {input(0)}, {axes, constant(dtype), keepdims}, {outputs}};
  if (op == "mean" && dtype.is_integer()) op = "compat.integer_mean";
  return {op, {input(0)}, {axes, keepdims}, {outputs}};
}

KernelSignature cast(Node node) {
  // In the order of TensorProto.DataType, from 1 on.
  constexpr std::string_view names[] = {
      "float32", "uint8",   "int8",    "uint16", "int16",  "int32",     "int64",      "",
      "bool",    "float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"};
  require_opset(node, 6);
  const auto code = node.attr<int64_t>("to");
  const DType dtype =
      code >= 1 && code <= std::ssize(names) ? dtype_named(names[code - 1]) : DType();
  require(static_cast<bool>(dtype), "opdock has no dtype for the TensorProto.DataType ", code);
  return {"cast", {inputs}, {constant(dtype)}, {outputs}};
}

KernelSignature concat(Node node) {
  require_one_dtype(node);
  const int64_t axis =
      is_before(node, 4) ? node.attr<int64_t>("axis", 1) : node.attr<int64_t>("axis");
  return {"concat", {inputs}, {constant(axis)}, {outputs}};
}

KernelSignature einsum(Node node) {
  require_opset(node, 12);
  require_one_dtype(node);
  return {"einsum", {inputs}, {"equation"}, {outputs}};
}

KernelSignature gelu(Node node) {
  require_opset(node, 20);
  const auto approximate = node.attr<std::string>("approximate", "none");
  require(approximate == "none" || approximate == "tanh", "approximate is \"", approximate,
          "\", but must be none or tanh");
  return {"gelu", {inputs}, {constant(approximate == "tanh")}, {outputs}};
}

KernelSignature matmul(Node node) {
  require_at_most(node, 2);
  require_one_dtype(node);
  return {"matmul", {input(0), input(1)}, {}, {outputs}};
}

KernelSignature nonzero(Node node) {
  require_opset(node, 9);
  return {"compat.nonzero_by_axis", {inputs}, {}, {outputs}};
}

KernelSignature relu(Node /*node*/) { return {"relu", {inputs}, {}, {outputs}}; }

KernelSignature reshape(Node node) {
  if (is_before(node, 5)) return {"reshape", {inputs}, {"shape"}, {outputs}};
  require_at_most(node, 2);
  const bool allows_zero = !is_before(node, 14) && node.attr("allowzero", false);
  return {allows_zero ? "compat.reshape_with_zeros" : "reshape", {input(0)}, {input(1)}, {outputs}};
}

// Before opset 13 it takes its input as a matrix, whose rows start at `axis`.
KernelSignature softmax(Node node) {
  const int64_t axis = node.attr<int64_t>("axis", is_before(node, 13) ? 1 : -1);
  const Dims dims = dims_of(node, 0);
  const bool is_last = axis == -1 || (dims && axis == std::ssize(*dims) - 1);
  return {is_before(node, 13) && !is_last ? "compat.flat_softmax" : "softmax",
          {inputs},
          {constant(axis)},
          {outputs}};
}

// Each section is the size divided by `count` and rounded up, as long as that much is left.
KernelSignature split_unevenly(Node node, int64_t axis, int64_t count) {
  const Dims dims = dims_of(node, 0);
  int64_t left = dims ? (*dims)[normalize_axis(axis, std::ssize(*dims))] : OPDOCK_DIM_UNKNOWN;
  Attribute sections = Attribute::unknown(count);
  if (left >= 0) {
    Ints sizes(count, left / count + int64_t{left % count != 0});
    for (int64_t& size : sizes) {
      size = std::min(size, left);
      left -= size;
    }
    sections = sizes;
  }
  return {"split", {input(0)}, {constant(sections), constant(axis)}, {outputs}};
}

KernelSignature split(Node node) {
  const bool has_attribute = is_before(node, 13);
  require_at_most(node, has_attribute && !is_before(node, 2) ? 1 : 2);
  require(has_attribute || !node.has_attr("split"),
          "from opset 13 on, split is an input and not an attribute");
  const int64_t axis = node.attr<int64_t>("axis", 0);
  const auto count = static_cast<int64_t>(node.output_size(outputs));
  require(count > 0 && count <= OPDOCK_MAX_LIST_SIZE, "it has ", count,
          " outputs, where the limits are 1 and ", OPDOCK_MAX_LIST_SIZE);

  if (!is_before(node, 18)) {
    require(node.has_attr("num_outputs") != node.has_input(inputs, 1),
            "it needs either the input split or the attribute num_outputs, and not both");
    require(node.attr("num_outputs", count) == count, "num_outputs is ",
            node.attr("num_outputs", count), ", but it has ", count, " outputs");
    if (node.has_attr("num_outputs")) return split_unevenly(node, axis, count);
  }
  ArgumentSource sections = "split";
  if (node.has_input(inputs, 1)) {
    sections = input(1);
    if (is_before(node, 2)) {
      const std::optional<Ints> sizes = read_counts(node, 1);
      sections = constant(sizes ? Attribute(*sizes) : Attribute::unknown(count));
    }
  } else if (node.attr("split", Ints()).empty()) {
    return {"split_with_num", {input(0)}, {constant(count), constant(axis)}, {outputs}};
  }
  return {"split", {input(0)}, {sections, constant(axis)}, {outputs}};
}

KernelSignature swish(Node node) {
  require_opset(node, 24);
  require(node.attr("alpha", 1.0) == 1, "only an alpha of 1 is mapped");
  return {"silu", {inputs}, {}, {outputs}};
}

// Before opset 6 it repeats one axis, and its inputs are the data, the count and that axis.
Attribute repeats_of_one_axis(Node node) {
  const Dims dims = dims_of(node, 0);
  const std::optional<Ints> count = read_counts(node, 1);
  const std::optional<Ints> axis = read_counts(node, 2);
  if (!dims) return Attribute::unknown();
  if (!count || !axis) return Attribute::unknown(std::ssize(*dims));
  require(count->size() == 1 && axis->size() == 1, "tiles and axis must each be one number");
  Ints repeats(dims->size(), 1);
  repeats[normalize_axis(axis->front(), std::ssize(*dims))] = count->front();
  return repeats;
}

KernelSignature tile(Node node) {
  require_at_most(node, is_before(node, 6) ? 3 : 2);
  if (is_before(node, 6)) {
    return {"tile", {input(0)}, {constant(repeats_of_one_axis(node))}, {outputs}};
  }
  const Dims dims = dims_of(node, 0);
  const int64_t count = node.required_input(inputs, 1).numel();
  require(!dims || count < 0 || count == std::ssize(*dims), "repeats has ", count,
          " counts, but must have one for each axis of the input");
  return {"tile", {input(0)}, {input(1)}, {outputs}};
}

KernelSignature transpose(Node node) {
  if (node.has_attr("perm")) return {"transpose", {inputs}, {"perm"}, {outputs}};
  const Dims dims = dims_of(node, 0);
  Ints reversed(dims ? dims->size() : 0);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return {"transpose", {inputs}, {constant(dims ? reversed : Attribute::unknown())}, {outputs}};
}

}  // namespace

void add_onnx_mappings(PluginBuilder& plugin) {
  const std::pair<const char*, MappingFunction> mappings[] = {
      {"Add", [](Node node) { return arithmetic(node, "add"); }},
      {"Sub", [](Node node) { return arithmetic(node, "subtract"); }},
      {"Mul", [](Node node) { return arithmetic(node, "multiply"); }},
      {"Div", [](Node node) { return arithmetic(node, "divide"); }},
      {"ReduceSum", [](Node node) { return reduction(node, "sum", 13); }},
      {"ReduceMean", [](Node node) { return reduction(node, "mean", 18); }},
      {"ReduceMax", [](Node node) { return reduction(node, "max", 18); }},
      {"Greater", [](Node node) { return arithmetic(node, "greater_than"); }},
      {"Less", [](Node node) { return arithmetic(node, "less_than"); }},
      {"Cast", cast},
      {"Concat", concat},
      {"Einsum", einsum},
      {"Gelu", gelu},
      {"MatMul", matmul},
      {"NonZero", nonzero},
      {"Relu", relu},
      {"Reshape", reshape},
      {"Softmax", softmax},
      {"Split", split},
      {"Swish", swish},
      {"Tile", tile},
      {"Transpose", transpose}};
  for (const auto& [type, function] : mappings) add_mapping(plugin, "onnx", type, function);
}

}  // namespace compat_ops
