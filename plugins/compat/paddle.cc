// Paddle's ops in both of its dialects: "paddle", the legacy descriptions, and "pir". Each gives
// Paddle's result or is refused. paddle.yaml has the legacy ops of which only the names differ.
#include <opdock/mapping.h>

#include <algorithm>
#include <cctype>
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

constexpr std::string_view pir_prefix = "pd_op.";

bool is_pir(Op op) { return op.dialect() == "pir"; }

// A slot by its name in PIR. In a legacy description, out_grad is Out@GRAD.
std::string slot(Op op, std::string name) {
  if (is_pir(op)) return name;
  name[0] = static_cast<char>(std::toupper(name[0]));
  return name.ends_with("_grad") ? name.replace(name.find("_grad"), name.size(), "@GRAD") : name;
}

std::vector<ArgumentSource> slots(Op op, std::initializer_list<const char*> names) {
  std::vector<ArgumentSource> sources;
  for (const char* name : names) sources.emplace_back(slot(op, name));
  return sources;
}

const MetaTensor& input(Op op, const char* name) { return op.required_input(slot(op, name)); }

// In PIR, as among our ops, the name of an in-place op ends with an underscore.
std::string in_place_if_op_is(Op op, const char* name) {
  return text(name, op.type().ends_with('_') ? "_" : "");
}

bool is_inexact(DType dtype) { return dtype.is_float() || dtype.is_complex(); }

// The first of these slots that has a variable, or else the attribute.
ArgumentSource tensor_or(Op op, std::initializer_list<const char*> names,
                         ArgumentSource attribute) {
  for (const char* name : names) {
    if (op.has_input(name)) return name;
  }
  return attribute;
}

// A legacy description holds a number of Paddle's VarType, or -1 for none.
ArgumentSource dtype_attribute(Op op, const char* name) {
  static constexpr std::pair<int64_t, DType> numbers[] = {
      {0, dtype_of<bool>()},      {1, dtype_of<int16_t>()},    {2, dtype_of<int32_t>()},
      {3, dtype_of<int64_t>()},   {4, dtype_of<Float16>()},    {5, dtype_of<float>()},
      {6, dtype_of<double>()},    {20, dtype_of<uint8_t>()},   {21, dtype_of<int8_t>()},
      {22, dtype_of<BFloat16>()}, {23, dtype_of<Complex64>()}, {24, dtype_of<Complex128>()}};
  const std::optional<int64_t> given = op.attribute(name).as<int64_t>();
  if (!given || is_pir(op)) return name;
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
  const Dims x = input(op, "x").dims();
  const Dims y = input(op, "y").dims();
  const bool is_usual = x && y && axis == std::abs(std::ssize(*x) - std::ssize(*y));
  return is_usual ? std::nullopt : std::optional(axis);
}

// The forward op's name among ours: "add" for elementwise_add, elementwise_add_grad and pd_op.add.
std::string standard_op(Op op) {
  static const std::map<std::string, std::string, std::less<>> names{
      {"elementwise_add", "add"},      {"elementwise_sub", "subtract"},
      {"elementwise_mul", "multiply"}, {"elementwise_div", "divide"},
      {"reduce_sum", "sum"},           {"reduce_mean", "mean"},
      {"reduce_max", "max"},           {"mean_all", "mean"}};
  std::string type = op.type().substr(is_pir(op) ? pir_prefix.size() : 0);
  type = type.substr(0, type.find("_grad"));
  const auto found = names.find(type);
  return found != names.end() ? found->second : type;
}

// Paddle promotes floats as we do, unless one has rank 0. In PIR it inserts a cast instead.
void refuse_other_promotion(Op op) {
  const MetaTensor& x = input(op, "x");
  const MetaTensor& y = input(op, "y");
  const auto is_scalar = [](const MetaTensor& each) { return each.dims() == Dims(Ints()); };
  require(x.dtype() == y.dtype() ||
              (is_inexact(x.dtype()) && is_inexact(y.dtype()) && is_scalar(x) == is_scalar(y)),
          "its operands are ", x.dtype(), " and ", y.dtype(),
          ", which Paddle promotes by other rules; cast one of them first");
}

KernelSignature elementwise(Op op) {
  refuse_other_promotion(op);
  KernelSignature signature{standard_op(op), slots(op, {"x", "y"}), {}, slots(op, {"out"})};
  if (unusual_axis(op)) {
    signature.attributes = {"axis", constant(signature.name)};
    signature.name = "compat.aligned";
  }
  return signature;
}

KernelSignature elementwise_grad(Op op) {
  refuse_other_promotion(op);
  const std::string name = standard_op(op);
  KernelSignature signature{name + "_grad",
                            slots(op, {"x", "y", "out", "out_grad"}),
                            {},
                            slots(op, {"x_grad", "y_grad"})};
  if (unusual_axis(op)) {
    if (name != "divide") signature.inputs[2] = {};
    signature.name = "compat.aligned_grad";
    signature.attributes = {"axis", constant(name)};
  } else if (name != "divide") {
    signature.inputs = slots(op, {"x", "y", "out_grad"});
  }
  return signature;
}

// The axes, and whether they are kept. PIR's mean_all and the legacy mean have neither.
std::vector<ArgumentSource> reduced_axes(Op op) {
  const ArgumentSource keepdim = is_pir(op) ? "keepdim" : "keep_dim";
  if (op.attr("reduce_all", false) || op.type().starts_with("mean")) return {{}, keepdim};
  if (is_pir(op)) return {"axis", keepdim};
  return {op.has_attr("dim") || op.has_input("dim") ? "dim" : constant(0), keepdim};
}

KernelSignature reduce(Op op) {
  KernelSignature signature{standard_op(op), slots(op, {"x"}), reduced_axes(op),
                            slots(op, {"out"})};
  const DType dtype = input(op, "x").dtype();
  if (signature.name == "sum") {
    const char* name = is_pir(op) ? "dtype" : "out_dtype";
    const bool is_given = op.has_attr(name) && op.attribute(name).as<int64_t>() != -1;
    const bool is_widened = dtype == dtype_of<bool>() || dtype == dtype_of<int32_t>();
    const ArgumentSource unsaid = constant(is_widened ? dtype_of<int64_t>() : dtype);
    signature.attributes.insert(signature.attributes.begin() + 1,
                                is_given ? dtype_attribute(op, name) : unsaid);
  } else if (signature.name == "mean" && dtype.is_integer()) {
    signature.name = "compat.mean_in_float32";
  }
  return signature;
}

// Until 3.0 each of equal maxima gets the whole gradient, and from 3.1 on they share it. A version
// is Paddle's number for a release. A legacy description without one is taken for Paddle 2's.
bool shares_among_ties(Op op) { return op.version() == 0 ? is_pir(op) : op.version() >= 3'001'000; }

KernelSignature reduce_grad(Op op) {
  const std::string name = standard_op(op);
  KernelSignature signature{name + "_grad", slots(op, {"x", "out_grad"}), reduced_axes(op),
                            slots(op, {"x_grad"})};
  if (name == "max") {
    // Paddle does not divide if each maximum is of one element, so a NaN then gets 0.
    const bool may_tie = input(op, "x").numel() != input(op, "out").numel();
    if (!may_tie || !shares_among_ties(op)) signature.name = "compat.max_grad_to_ties";
    signature.inputs = slots(op, {"x", "out", "out_grad"});
  }
  if (name == "sum") signature.attributes.push_back(constant(input(op, "out_grad").dtype()));
  return signature;
}

KernelSignature relu(Op op) {
  return {
      in_place_if_op_is(op, "compat.relu_without_nan"), slots(op, {"x"}), {}, slots(op, {"out"})};
}

KernelSignature relu_grad(Op op) {
  return {"compat.relu_grad_by_product", slots(op, {"out", "out_grad"}), {}, slots(op, {"x_grad"})};
}

KernelSignature scale(Op op) {
  const bool is_integer = input(op, "x").dtype().is_integer();
  return {in_place_if_op_is(op, is_integer ? "compat.integer_scale" : "scale"),
          slots(op, {"x"}),
          {tensor_or(op, {"ScaleTensor"}, "scale"), tensor_or(op, {"BiasTensor"}, "bias"),
           "bias_after_scale"},
          slots(op, {"out"})};
}

KernelSignature scale_grad(Op op) {
  return {"scale_grad", {"Out@GRAD"}, {tensor_or(op, {"ScaleTensor"}, "scale")}, {"X@GRAD"}};
}

KernelSignature add_n(Op op) {
  return {"compat.add_n", {is_pir(op) ? "inputs" : "X"}, {}, slots(op, {"out"})};
}

// Paddle's gradient is not given the operands, so they travel in xshape.
KernelSignature einsum(Op op) {
  const char* operands = is_pir(op) ? "x" : "Operands";
  const char* xshape = is_pir(op) ? "xshape" : "XShape";
  if (!op.has_output(xshape)) return {"einsum", {operands}, {"equation"}, slots(op, {"out"})};
  return {"compat.einsum_with_xshape", {operands}, {"equation"}, {slot(op, "out"), xshape}};
}

KernelSignature einsum_grad(Op op) {
  return {"einsum_grad",
          {tensor_or(op, {"Operands", "XShape"}, "x_shape"), {}, slot(op, "out_grad")},
          {"equation"},
          {is_pir(op) ? "x_grad" : "Operands@GRAD"}};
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

KernelSignature full_like(Op op) {
  return {"compat.full_like",
          slots(op, {"x"}),
          {"value", dtype_attribute(op, "dtype")},
          slots(op, {"out"})};
}

KernelSignature full_int_array(Op op) {
  const DType dtype = op.attr("dtype", dtype_of<int64_t>());
  require(dtype == dtype_of<int64_t>(), "dtype is ", dtype, ", but must be int64");
  return {"compat.int_array", {}, {"value"}, {"out"}};
}

// XShape keeps the shape of X for the gradient. That op also knows what Paddle makes of a 0 in the
// shape of an empty tensor.
KernelSignature reshape(Op op) {
  const ArgumentSource shape = tensor_or(op, {"ShapeTensor", "Shape"}, "shape");
  const std::optional<Ints> sizes = op.attribute(shape.name).as<Ints>();
  const bool has_no_zero = sizes && std::ranges::count(*sizes, 0) == 0;
  const bool is_plain = !op.has_output("XShape") && (has_no_zero || input(op, "x").numel() > 0);
  KernelSignature signature{is_plain ? "reshape" : "compat.reshape_with_xshape",
                            slots(op, {"x"}),
                            {shape},
                            slots(op, {"out"})};
  if (!is_plain) signature.outputs.emplace_back("XShape");
  return signature;
}

KernelSignature reshape_grad(Op op) {
  if (op.has_input("X")) return {"reshape_grad", {"X", "Out@GRAD"}, {}, {"X@GRAD"}};
  return {"compat.reshape_to_xshape", {"Out@GRAD", "XShape"}, {}, {"X@GRAD"}};
}

// Unlike matmul_v2, it has a factor.
KernelSignature first_matmul(Op op) {
  for (const char* name : {"X", "Y"}) {
    const Dims dims = op.required_input(name).dims();
    require(!dims || dims->size() != 1 || !op.attr(text("transpose_", name), false), name,
            " is a vector, whose transpose is ambiguous in this op; make it a matrix");
  }
  require(op.attr<int64_t>("head_number", 1) == 1, "head_number must be 1");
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

// Paddle's op of this name has other arguments than ours, and an output that ours lacks.
KernelSignature rms_norm(Op /*op*/) {
  fail(ErrorCode::unimplemented, "it is not opdock's rms_norm, and has no mapping");
}

void add_pair(PluginBuilder& plugin, const char* dialect, const std::string& type,
              MappingFunction forward, MappingFunction backward) {
  add_mapping(plugin, dialect, type.c_str(), forward);
  if (backward != nullptr) add_mapping(plugin, dialect, (type + "_grad").c_str(), backward);
}

void add_legacy_mappings(PluginBuilder& plugin) {
  const auto add = [&](const std::string& type, MappingFunction forward,
                       MappingFunction backward = nullptr) {
    add_pair(plugin, "paddle", type, forward, backward);
  };
  for (const char* end : {"add", "sub", "mul", "div"}) {
    add(text("elementwise_", end), elementwise, elementwise_grad);
  }
  for (const char* type : {"reduce_sum", "reduce_mean", "reduce_max", "mean"}) {
    add(type, reduce, reduce_grad);
  }
  add("greater_than", elementwise);
  add("less_than", elementwise);
  add("cast", cast);
  add("einsum", einsum, einsum_grad);
  add("fill_any_like", full_like);
  add("fill_constant", fill_constant);
  add("matmul", first_matmul, first_matmul);
  add("relu", relu, relu_grad);
  add("reshape", reshape, reshape_grad);
  add("reshape2", reshape, reshape_grad);
  add("rms_norm", rms_norm, rms_norm);
  add("scale", scale, scale_grad);
  add("split", split);
  add("sum", add_n);
}

void add_pir_mappings(PluginBuilder& plugin) {
  const auto add = [&](const std::string& name, MappingFunction forward,
                       MappingFunction backward = nullptr) {
    add_pair(plugin, "pir", text(pir_prefix, name), forward, backward);
  };
  for (const char* name : {"add", "subtract", "multiply", "divide"}) {
    add(name, elementwise, elementwise_grad);
    add(text(name, '_'), elementwise);
  }
  for (const char* name : {"sum", "mean", "mean_all", "max"}) add(name, reduce, reduce_grad);
  add("greater_than", elementwise);
  add("less_than", elementwise);
  add("add_n", add_n);
  add("einsum", einsum, einsum_grad);
  add("full_int_array", full_int_array);
  add("full_like", full_like);
  add("relu", relu, relu_grad);
  add("relu_", relu);
  add("reshape", reshape);
  add("scale", scale);
  add("scale_", scale);
  // These are ours in all but the prefix.
  for (const char* name : {"cast",
                           "concat",
                           "concat_grad",
                           "conj",
                           "embedding",
                           "embedding_grad",
                           "full",
                           "gelu",
                           "gelu_grad",
                           "layer_norm",
                           "layer_norm_grad",
                           "matmul",
                           "matmul_grad",
                           "nonzero",
                           "reshape_grad",
                           "sgd_",
                           "silu",
                           "silu_grad",
                           "softmax",
                           "softmax_",
                           "softmax_grad",
                           "split",
                           "split_with_num",
                           "tile",
                           "tile_grad",
                           "transpose",
                           "transpose_grad"}) {
    add_renames(plugin, "pir", text(pir_prefix, name).c_str(), name, {});
  }
}

}  // namespace

void add_manual_mappings(PluginBuilder& plugin) {
  add_legacy_mappings(plugin);
  add_pir_mappings(plugin);
  add_aten_mappings(plugin);
  add_onnx_mappings(plugin);
  add_onnx_layer_mappings(plugin);
}

}  // namespace compat_ops
