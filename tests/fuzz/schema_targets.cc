// The parsers of what an op declares: its schema, the sizes of its lists, and its rule.

#include <algorithm>
#include <sstream>

#include "core/infer/factors.h"
#include "core/schema/schema.h"
#include "tests/fuzz/targets.h"

namespace opdock::fuzz {
namespace {

using namespace core;

// "2 -1 3" has one unknown size, and "*" no rank.
MetaTensor read_shape(const std::string& line) {
  MetaTensor meta;
  if (line == "*") return meta;
  std::istringstream sizes(line);
  for (meta.rank = 0; meta.rank < OPDOCK_MAX_RANK && sizes >> meta.dims[meta.rank];) ++meta.rank;
  return meta;
}

}  // namespace

void schema(std::string_view input) {
  const Schema first = parse_schema(input);
  const std::string printed = format_schema(first.name, first);
  try {
    expect(format_schema(first.name, parse_schema(printed)) == printed, "printing is stable");
  } catch (const Error&) {
    expect(false, "a printed schema parses");
  }
}

void size_expression(std::string_view input) {
  static const Schema op = parse_schema(
      "f(Tensor x, Tensor[] xs, int64_t n, int64_t big, IntArray ints, double real, bool flag, "
      "str word) -> Tensor");
  MetaTensor x = read_shape("4 -1 0");
  const Value tensor = meta_value(x);
  const std::array tensors{tensor, tensor};
  const std::array<int64_t, 2> ints{2, -1};
  const std::array<OpdockValue, 8> args{tensor,
                                        Value::list(tensors),
                                        Value(-1),
                                        Value(INT64_MIN),
                                        Value(Span<const int64_t>(ints)),
                                        Value(0.5),
                                        Value(true),
                                        Value("text")};

  Scanner scanner(input, "size");
  const Scalar size(Expression::parse(scanner, op.args).evaluate(args));
  expect(size.is_bool() || size.is_integer() || size.is_float(), "a size is a number");
}

// The rule is the first line, and each further line is the shape of an input.
void rule(std::string_view input) {
  std::istringstream lines{std::string(input)};
  std::string text;
  std::getline(lines, text);
  std::vector<MetaTensor> inputs;
  for (std::string line; std::getline(lines, line);) inputs.push_back(read_shape(line));
  const std::string outputs = text.substr(std::min(text.find("->"), text.size()));

  Arena arena;
  const size_t output_count = 1 + std::ranges::count(outputs.substr(0, outputs.find(';')), ',');
  const Rule parsed = parse_rule(text, inputs.size(), output_count, arena);
  core::InferContext context(arena);
  Factors factors(parsed, context);
  for (size_t i = 0; i < inputs.size(); ++i) {
    factors.match(parsed.inputs[i].operand(0), inputs[i], {"x", meta_value(inputs[i]), 0});
  }
  factors.seal();
  for (size_t i = 0; i < inputs.size(); ++i) {
    static_cast<void>(factors.broadcast_of(parsed.inputs[i].operand(0), inputs[i]));
  }
  for (const Slot& slot : parsed.outputs) {
    MetaTensor output;
    factors.set_shape(slot.operand(0), output);
    expect(output.rank <= OPDOCK_MAX_RANK, "an output's rank is within the limit");
  }
}

}  // namespace opdock::fuzz
