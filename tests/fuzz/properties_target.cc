// The parsers of an op's properties. Each line of the input is a key, a space and a value.

#include <algorithm>
#include <sstream>

#include "core/schema/example.h"
#include "core/schema/op_definition.h"
#include "tests/fuzz/targets.h"

namespace opdock::fuzz {
namespace {

using namespace core;

constexpr std::string_view schema_with_each_type =
    "f(Tensor x, Tensor y, Tensor[] xs, bool flag, int n, double real, str word, DataType dtype, "
    "Place place, IntArray ints, float[] reals, Scalar value, bool[] flags, str[] words, "
    "Scalar[] values) -> Tensor(out), Tensor[](outs){n}";

void check_tensor(const ExampleTensor& tensor) {
  expect(tensor.dtype && tensor.shape.size() <= OPDOCK_MAX_RANK, "a tensor can be described");
  expect(std::ranges::all_of(tensor.shape, [](int64_t size) { return size >= 0; }),
         "no size is negative");
  if (tensor.rows) expect(std::ssize(*tensor.rows) == tensor.shape.at(0), "each row has a number");
  if (!tensor.lod.empty()) {
    expect(tensor.lod.back().back() == tensor.shape.at(0), "the sequences cover the rows");
  }
}

void check_example(const Example& example, const Schema& schema) {
  for (size_t i = 0; i < schema.args.size(); ++i) {
    const auto& tensors = example.args.at(i).tensors;
    if (!tensors) continue;
    const Type& type = *schema.args[i].type;
    expect(type.is_tensor() && (type.is_list || tensors->size() == 1), "tensors fit their type");
    std::ranges::for_each(*tensors, check_tensor);
  }
}

void check_range(const ValueRange& range) {
  expect(range.choices.empty() == (range.low && range.high), "a range has bounds or choices");
}

}  // namespace

void properties(std::string_view input) {
  static const OpDefinition bare = define_op("", schema_with_each_type);
  OpDefinition op = bare;
  std::istringstream lines{std::string(input)};
  for (std::string key, value; lines >> key && std::getline(lines, value);) {
    set_property(op, key, value);
    Arena arena;
    if (key == "example") check_example(parse_example(value, op.schema), op.schema);
    if (key == "range") std::ranges::for_each(parse_ranges(value, op.schema, arena), check_range);
  }
  for (const LinearGroup& group : op.linear) {
    for (const int arg : group.args) {
      expect(op.schema.args.at(arg).type->is_tensor(), "an op is linear only in tensors");
    }
  }
}

}  // namespace opdock::fuzz
