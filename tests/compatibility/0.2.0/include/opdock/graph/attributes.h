// The attributes of a node in an engine's graph, and what they mean as an op's arguments. Saved
// models hold them, so the format may grow but never change. docs/reference/formats.md defines it.
#pragma once

#include <opdock/c_api.h>
#include <opdock/value.h>

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace opdock::graph {

using Attribute =
    std::variant<int64_t, double, std::vector<int64_t>, std::vector<double>, std::string>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

// The attributes that are not the op's own.
constexpr std::string_view reserved_prefix = "opdock.";
constexpr const char* inputs_attribute = "opdock.inputs";
constexpr const char* outputs_attribute = "opdock.outputs";
constexpr const char* scalars_attribute = "opdock.scalars";

// Conversions from and to the codes of TensorProto.DataType. A type that the other side lacks gives
// DType(), or the code 0.
DType dtype_from_onnx(int64_t code);
int dtype_to_onnx(DType dtype);

// "x  bias" is {"x", "bias"}.
std::vector<std::string_view> words_of(const Attribute& attribute);

// Throws if one of the three attributes above has another type than its own.
void check_reserved(std::string_view name, const Attribute& attribute);

// An argument's value. It points into the attributes and into this object, so neither may move.
class Argument {
 public:
  // Without such an attribute `value` stays NONE, so the call takes the op's current default.
  void decode(const OpdockArgInfo& arg, const Attributes& attributes);

  Value value;
  std::vector<Value> items;  // of a LIST

 private:
  void decode_numbers(const OpdockArgInfo& arg, const Attribute& attribute);

  std::vector<int64_t> ints_;
  std::vector<double> floats_;
};

}  // namespace opdock::graph
