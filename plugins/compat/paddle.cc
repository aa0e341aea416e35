// Paddle's legacy descriptions of the standard ops, where more than the names differ.
#include <opdock/mapping.h>

#include <charconv>
#include <map>

#include "compat/aten.h"
#include "compat/onnx.h"
#include "compat_ops.h"

namespace compat_ops {
namespace {

using namespace opdock;

using Op = const ArgumentMappingContext&;
using Ints = std::vector<int64_t>;

// The first of these slots that has a variable, or else the attribute.
ArgumentSource tensor_or(Op op, std::initializer_list<const char*> slots,
                         ArgumentSource attribute) {
  for (const char* slot : slots) {
    if (op.has_input(slot)) return slot;
  }
  return attribute;
}

// A description holds a number of Paddle's VarType, or -1 for none.
ArgumentSource dtype_attribute(Op op, const char* name) {
  static constexpr std::pair<int64_t, DType> numbers[] = {
      {0, dtype_of<bool>()},      {1, dtype_of<int16_t>()},    {2, dtype_of<int32_t>()},
      {3, dtype_of<int64_t>()},   {4, dtype_of<Float16>()},    {5, dtype_of<float>()},
      {6, dtype_of<double>()},    {20, dtype_of<uint8_t>()},   {21, dtype_of<int8_t>()},
      {22, dtype_of<BFloat16>()}, {23, dtype_of<Complex64>()}, {24, dtype_of<Complex128>()}};
  const std::optional<int64_t> given = op.attribute(name).as<int64_t>();
  if (!given) return name;
  if (*given == -1) return {};
  for (const auto& [number, dtype] : numbers) {
    if (number == *given) return constant(dtype);
  }
  fail(ErrorCode::invalid_argument, name, " is ", *given, ", which is not one of Paddle's dtypes");
}

KernelSignature split(Op op) {
  const ArgumentSource axis =
      tensor_or(op, {"AxisTensor"}, op.has_attr("axis") ? "axis" : constant(0));
  const int64_t num = op.attr<int64_t>("num", 0);
  // An attribute that is not a list of numbers is a tensor.
  const bool has_sections =
      op.has_input("SectionsTensorList") || op.has_input("sections") ||
      (op.has_attr("sections") && op.attribute("sections").as<Ints>() != Ints());
  require(num == 0 || !has_sections, "it has both num and sections; give only one");
  require(num != 0 || has_sections, "it has neither num nor sections; give one");
  if (num != 0) return {"split_with_num", {"X"}, {"num", axis}, {"Out"}};
  return {"split", {"X"}, {tensor_or(op, {"SectionsTensorList"}, "sections"), axis}, {"Out"}};
}

// The axis from which the lower-ranked operand lines up, unless that is where NumPy would put it.
std::optional<int64_t> unusual_axis(Op op) {
  const int64_t axis = op.attr<int64_t>("axis", -1);
  if (axis == -1) return std::nullopt;
  const Dims x = op.required_input("X").dims();
  const Dims y = op.required_input("Y").dims();
  const bool is_usual = x && y && axis == std::abs(std::ssize(*x) - std::ssize(*y));
  return is_usual ? std::nullopt : std::optional(axis);
}

std::string standard_op(Op op) {
  static const std::map<std::string, std::string, std::less<>> names{
      {"elementwise_add", "add"},
      {"elementwise_sub", "subtract"},
      {"elementwise_mul", "multiply"},
      {"elementwise_div", "divide"},
      {"greater_than", "greater_than"},
      {"less_than", "less_than"},
      {"reduce_sum", "sum"},
      {"reduce_mean", "mean"},
      {"reduce_max", "max"}};
  const std::string type = op.type();
  return names.at(type.substr(0, type.find("_grad")));
}

KernelSignature elementwise(Op op) {
  const std::string name = standard_op(op);
  if (!unusual_axis(op)) return {name, {"X", "Y"}, {}, {"Out"}};
  return {"compat.aligned", {"X", "Y"}, {"axis", constant(name)}, {"Out"}};
}

KernelSignature elementwise_grad(Op op) {
  const std::string name = standard_op(op);
  const ArgumentSource out = name == "divide" ? "Out" : ArgumentSource();
  KernelSignature signature{name + "_grad", {"X", "Y", out, "Out@GRAD"}, {}, {"X@GRAD", "Y@GRAD"}};
  if (unusual_axis(op)) {
    signature.name = "compat.aligned_grad";
    signature.attributes = {"axis", constant(name)};
  } else if (name != "divide") {
    signature.inputs = {"X", "Y", "Out@GRAD"};
  }
  return signature;
}

ArgumentSource reduced_axes(Op op) {
  if (op.attr("reduce_all", false)) return {};
  return op.has_attr("dim") || op.has_input("dim") ? "dim" : constant(0);
}

KernelSignature reduce(Op op) {
  const std::string name = standard_op(op);
  if (name != "sum") return {name, {"X"}, {reduced_axes(op), "keep_dim"}, {"Out"}};
  return {name, {"X"}, {reduced_axes(op), dtype_attribute(op, "out_dtype"), "keep_dim"}, {"Out"}};
}

KernelSignature reduce_grad(Op op) {
  const std::string name = standard_op(op);
  KernelSignature signature{
      name + "_grad", {"X", "Out@GRAD"}, {reduced_axes(op), "keep_dim"}, {"X@GRAD"}};
  if (name == "max") signature.inputs = {"X", "Out", "Out@GRAD"};
  if (name == "sum") signature.attributes.push_back(dtype_attribute(op, "out_dtype"));
  return signature;
}

KernelSignature cast(Op op) { return {"cast", {"X"}, {dtype_attribute(op, "out_dtype")}, {"Out"}}; }

// `value` is a float32, so a description that needs more digits has them in `str_value`.
ArgumentSource fill_value(Op op) {
  const auto digits = op.attr<std::string>("str_value", "");
  if (digits.empty()) return op.has_attr("value") ? "value" : constant(0);
  const auto read = [&](auto& number) {
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    return error == std::errc() && end == digits.data() + digits.size();
  };
  if (int64_t integer = 0; read(integer)) return constant(integer);
  if (double real = 0; read(real)) return constant(real);
  fail(ErrorCode::invalid_argument, "str_value is \"", digits, "\", which is not a number");
}

KernelSignature fill_constant(Op op) {
  return {
      "full",
      {},
      {tensor_or(op, {"ShapeTensor", "ShapeTensorList"}, "shape"),
       op.has_input("ValueTensor") ? "ValueTensor" : fill_value(op), dtype_attribute(op, "dtype")},
      {"Out"}};
}

// XShape keeps the shape of X for the gradient.
KernelSignature reshape2(Op op) {
  const ArgumentSource shape = tensor_or(op, {"ShapeTensor", "Shape"}, "shape");
  if (!op.has_output("XShape")) return {"reshape", {"X"}, {shape}, {"Out"}};
  return {"compat.reshape_with_xshape", {"X"}, {shape}, {"Out", "XShape"}};
}

KernelSignature reshape2_grad(Op op) {
  if (op.has_input("X")) return {"reshape_grad", {"X", "Out@GRAD"}, {}, {"X@GRAD"}};
  return {"compat.reshape_to_xshape", {"Out@GRAD", "XShape"}, {}, {"X@GRAD"}};
}

// Unlike matmul_v2, it has a factor.
KernelSignature first_matmul(Op op) {
  KernelSignature signature{op.type(), {"X", "Y"}, {"transpose_X", "transpose_Y"}, {"Out"}};
  if (op.type() == "matmul_grad") {
    signature.inputs = {"X", "Y", "Out@GRAD"};
    signature.outputs = {"X@GRAD", "Y@GRAD"};
  }
  if (op.attr("alpha", 1.0) != 1) {
    signature.name = "compat.scaled_" + op.type();
    signature.attributes.emplace_back("alpha");
  }
  return signature;
}

}  // namespace

void add_manual_mappings(PluginBuilder& plugin) {
  const auto add = [&](const std::string& type, MappingFunction forward,
                       MappingFunction backward = nullptr) {
    add_mapping(plugin, "paddle", type.c_str(), forward);
    if (backward != nullptr) add_mapping(plugin, "paddle", (type + "_grad").c_str(), backward);
  };
  for (const char* end : {"add", "sub", "mul", "div"}) {
    add(text("elementwise_", end), elementwise, elementwise_grad);
  }
  for (const char* end : {"sum", "mean", "max"}) add(text("reduce_", end), reduce, reduce_grad);
  add("greater_than", elementwise);
  add("less_than", elementwise);
  add("cast", cast);
  add("fill_constant", fill_constant);
  add("matmul", first_matmul, first_matmul);
  add("reshape2", reshape2, reshape2_grad);
  add("split", split);
  add_aten_mappings(plugin);
  add_onnx_mappings(plugin);
  add_onnx_layer_mappings(plugin);
}

}  // namespace compat_ops
