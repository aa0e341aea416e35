// Each mapping refuses a call that PyTorch would refuse, or would compute otherwise than the op.
#include "compat/aten.h"

#include <opdock/mapping.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace compat_ops {
namespace {

using namespace opdock;

using Call = const ArgumentMappingContext&;
using Ints = std::vector<int64_t>;

constexpr const char* output = "output";

DType dtype_in(Call call, const char* slot) { return call.required_input(slot).dtype(); }

Ints shape_in(Call call, const char* slot, size_t item = 0) {
  const Dims dims = call.required_input(slot, item).dims();
  require(dims.has_value(), "the rank of ", slot, " is unknown");
  return *dims;
}

void require_rank(Call call, const char* slot, size_t rank) {
  require(shape_in(call, slot).size() == rank, slot, " must have rank ", rank);
}

// PyTorch promotes by rules of its own, and most of its ops not at all.
void require_floats(Call call, std::initializer_list<const char*> slots) {
  const DType dtype = dtype_in(call, *slots.begin());
  require(dtype.is_float(), "only floats are mapped");
  for (const char* slot : slots) {
    for (size_t i = 0; i < call.input_size(slot); ++i) {
      require(call.required_input(slot, i).dtype() == dtype, "the inputs have different dtypes");
    }
  }
}

void require_one(Call call, const char* attribute) {
  require(call.attr(attribute, 1.0) == 1, attribute, " is not 1");
}

KernelSignature unary(Call call, const char* op) {
  require_floats(call, {"self"});
  return {op, {"self"}, {}, {output}};
}

// A Python number comes as a tensor of rank 0, which never widens a float tensor of a higher rank.
bool has_number(Call call) {
  const DType dtype = dtype_in(call, "other");
  return shape_in(call, "other").empty() && !shape_in(call, "self").empty() &&
         dtype != dtype_in(call, "self") && !dtype.is_bool();
}

KernelSignature arithmetic(Call call, const char* op) {
  require_one(call, "alpha");
  require(!has_number(call), "other is a number");
  // Two Python numbers come as float64, but give the default dtype.
  require(!shape_in(call, "self").empty() || !shape_in(call, "other").empty(), "both are numbers");
  require_floats(call, {"self", "other"});
  return {op, {"self", "other"}, {}, {output}};
}

// PyTorch rounds the number to a 16-bit float's dtype first, and the op does not.
KernelSignature add(Call call) {
  if (!has_number(call) || dtype_in(call, "self").size() < 4) return arithmetic(call, "add");
  require_one(call, "alpha");
  require_floats(call, {"self"});
  return {"scale", {"self"}, {constant(1), "other"}, {output}};
}

KernelSignature square(Call call) {
  require_floats(call, {"self"});
  require(call.attr<double>("exponent") == 2, "only the exponent 2 is mapped");
  return {"multiply", {"self", "self"}, {}, {output}};
}

KernelSignature mean(Call call) {
  require_floats(call, {"self"});
  require(!call.has_attr("dtype"), "dtype is set");
  require(!shape_in(call, "self").empty(), "self is a number");
  return {"mean", {"self"}, {"dim", "keepdim"}, {output}};
}

// Adding -0.0 changes no number, not even -0.0.
KernelSignature multiply(Call call) {
  if (!has_number(call)) return arithmetic(call, "multiply");
  require_floats(call, {"self"});
  return {"scale", {"self"}, {"other", constant(-0.0)}, {output}};
}

KernelSignature product(Call call, const char* right, size_t left_rank, size_t right_rank) {
  require_floats(call, {"self", right});
  require_rank(call, "self", left_rank);
  require_rank(call, right, right_rank);
  require(left_rank < 3 || shape_in(call, "self")[0] == shape_in(call, right)[0],
          "the batches have different sizes");
  return {"matmul", {"self", right}, {}, {output}};
}

KernelSignature addmm(Call call) {
  require_floats(call, {"self", "mat1", "mat2"});
  require_one(call, "alpha");
  require_one(call, "beta");
  require_rank(call, "mat1", 2);
  require_rank(call, "mat2", 2);
  require(shape_in(call, "self") == Ints{shape_in(call, "mat2")[1]}, "self is not a bias vector");
  return {"fused_linear", {"mat1", "mat2", "self"}, {}, {output}};
}

KernelSignature linear(Call call) {
  require_floats(call, {"input", "weight", "bias"});
  require_rank(call, "weight", 2);
  if (!call.has_input("bias")) {
    return {"matmul", {"input", "weight"}, {constant(false), constant(true)}, {output}};
  }
  require(shape_in(call, "bias") == Ints{shape_in(call, "weight")[0]}, "bias is not a vector");
  return {"fused_linear", {"input", "weight", "bias"}, {{}, constant(true)}, {output}};
}

ArgumentSource is_approximate(Call call) {
  const auto approximate = call.attr<std::string>("approximate", "none");
  require(approximate == "none" || approximate == "tanh", "approximate must be none or tanh");
  return constant(approximate == "tanh");
}

KernelSignature gelu(Call call) {
  require_floats(call, {"self"});
  return {"gelu", {"self"}, {is_approximate(call)}, {output}};
}

KernelSignature gelu_backward(Call call) {
  require_floats(call, {"self", "grad_output"});
  return {"gelu_grad", {"self", "grad_output"}, {is_approximate(call)}, {output}};
}

KernelSignature silu_backward(Call call) {
  require_floats(call, {"self", "grad_output"});
  return {"silu_grad", {"self", "grad_output"}, {}, {output}};
}

KernelSignature softmax(Call call) {
  require_floats(call, {"self"});
  require(!call.attr<bool>("half_to_float"), "half_to_float is set");
  return {"softmax", {"self"}, {"dim"}, {output}};
}

KernelSignature softmax_backward(Call call) {
  require_floats(call, {"output", "grad_output"});
  require(call.attr<DType>("input_dtype") == dtype_in(call, "output"), "input_dtype is another");
  return {"softmax_grad", {"output", "grad_output"}, {"dim"}, {output}};
}

// The first of the axes to normalise over.
int64_t first_normalized_axis(Call call) {
  require_floats(call, {"input", "weight", "bias"});
  const Ints shape = shape_in(call, "input");
  const auto last = call.attr<Ints>("normalized_shape");
  require(!last.empty() && last.size() <= shape.size() &&
              std::equal(last.rbegin(), last.rend(), shape.rbegin()),
          "input does not end with normalized_shape");
  for (const char* slot : {"weight", "bias"}) {
    require(!call.has_input(slot) || shape_in(call, slot) == last, slot,
            " does not have normalized_shape");
  }
  return std::ssize(shape) - std::ssize(last);
}

KernelSignature layer_norm(Call call) {
  const int64_t axis = first_normalized_axis(call);
  return {"layer_norm", {"input", "weight", "bias"}, {"eps", constant(axis)}, {output}};
}

// The default is the epsilon of the dtype that PyTorch computes in.
KernelSignature rms_norm(Call call) {
  require(first_normalized_axis(call) == std::ssize(shape_in(call, "input")) - 1,
          "normalized_shape has several axes");
  const double epsilon = dtype_in(call, "input").size() == 8
                             ? std::numeric_limits<double>::epsilon()
                             : std::numeric_limits<float>::epsilon();
  return {"rms_norm", {"input", "weight"}, {constant(call.attr("eps", epsilon))}, {output}};
}

KernelSignature attention(Call call) {
  require_floats(call, {"query", "key", "value"});
  require(call.attr("dropout_p", 0.0) == 0, "it has dropout");
  require(std::isfinite(call.attr("scale", 1.0)), "scale is not finite");
  const Ints query = shape_in(call, "query");
  const Ints key = shape_in(call, "key");
  const size_t rank = query.size();
  require(rank >= 3 && key.size() == rank && shape_in(call, "value").size() == rank,
          "query, key and value must have one rank, from 3 up");
  require(query[rank - 3] == key[rank - 3] || call.attr("enable_gqa", false),
          "query and key have different numbers of heads");
  if (call.has_input("attn_mask")) {
    const DType dtype = dtype_in(call, "attn_mask");
    require(dtype.is_bool() || dtype == dtype_in(call, "query"), "attn_mask has another dtype");
    require(shape_in(call, "attn_mask").size() >= 2, "attn_mask has a rank below 2");
    require(!call.attr("is_causal", false), "it has both attn_mask and is_causal");
  }
  return {"attention", {"query", "key", "value", "attn_mask"}, {"is_causal", "scale"}, {output}};
}

KernelSignature cat(Call call) {
  require_floats(call, {"tensors"});
  return {"concat", {"tensors"}, {"dim"}, {output}};
}

// PyTorch's padding_idx changes only the gradient.
KernelSignature embedding(Call call) {
  require_floats(call, {"weight"});
  require_rank(call, "weight", 2);
  const DType dtype = dtype_in(call, "indices");
  require(dtype == dtype_of<int64_t>() || dtype == dtype_of<int32_t>(),
          "indices must be int32 or int64");
  return {"embedding", {"indices", "weight"}, {}, {output}};
}

}  // namespace

void add_aten_mappings(PluginBuilder& plugin) {
  const std::pair<const char*, MappingFunction> mappings[] = {
      {"add.Tensor", add},
      {"sub.Tensor", [](Call call) { return arithmetic(call, "subtract"); }},
      {"div.Tensor", [](Call call) { return arithmetic(call, "divide"); }},
      {"mul.Tensor", multiply},
      {"mv", [](Call call) { return product(call, "vec", 2, 1); }},
      {"mm", [](Call call) { return product(call, "mat2", 2, 2); }},
      {"bmm", [](Call call) { return product(call, "mat2", 3, 3); }},
      {"addmm", addmm},
      {"linear", linear},
      {"pow.Tensor_Scalar", square},
      {"mean.dim", mean},
      {"relu", [](Call call) { return unary(call, "relu"); }},
      {"silu", [](Call call) { return unary(call, "silu"); }},
      {"silu_backward", silu_backward},
      {"gelu", gelu},
      {"gelu_backward", gelu_backward},
      {"_softmax", softmax},
      {"_softmax_backward_data", softmax_backward},
      {"layer_norm", layer_norm},
      {"rms_norm", rms_norm},
      {"scaled_dot_product_attention", attention},
      {"cat", cat},
      {"embedding", embedding}};
  for (const auto& [type, function] : mappings) add_mapping(plugin, "aten", type, function);
}

}  // namespace compat_ops
