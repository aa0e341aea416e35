#include "core/schema/example.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/schema/literal.h"

namespace opdock::core {
namespace {

int expect_arg(Scanner& scanner, const Schema& schema) {
  const std::string_view name = scanner.expect_name("an argument's name");
  const int index = find_by_name(schema.args, name);
  if (index >= 0) return index;
  std::vector<std::string_view> names;
  names.reserve(schema.args.size());
  for (const Argument& arg : schema.args) names.push_back(arg.name);
  fail(ErrorCode::invalid_argument, name, " is not an argument", suggest(name, names));
}

// Items between commas, within "{}" or "[]".
template <class ReadItem>
void read_list(Scanner& scanner, std::string_view brackets, const ReadItem& read_item) {
  scanner.expect(brackets.substr(0, 1));
  for (bool is_first = true; !scanner.take(brackets.substr(1)); is_first = false) {
    if (!is_first) scanner.expect(",");
    read_item();
  }
}

Scalar read_number(Scanner& scanner) { return Scalar(Expression::parse(scanner, {}).evaluate({})); }

int64_t read_size(Scanner& scanner) {
  const std::string_view start = scanner.rest();
  const Scalar number = read_number(scanner);
  require(number.is_integer() && number.to<int64_t>() >= 0, scanner.since(start),
          " is not a whole number from 0 up");
  return number.to<int64_t>();
}

std::vector<int64_t> read_sizes(Scanner& scanner, std::string_view brackets) {
  std::vector<int64_t> sizes;
  read_list(scanner, brackets, [&] { sizes.push_back(read_size(scanner)); });
  return sizes;
}

void check_parts(const ExampleTensor& tensor) {
  const Shape shape = tensor.shape;
  require(shape.size() <= OPDOCK_MAX_RANK, "a tensor has rank ", shape.size(),
          ", but the limit is ", OPDOCK_MAX_RANK);
  int64_t count = tensor.dtype.is_complex() ? 2 : 1;
  for (const int64_t size : shape) {
    require(!__builtin_mul_overflow(count, size, &count), "shape ", shape, " overflows 64 bits");
  }
  require(!tensor.numbers || std::ssize(*tensor.numbers) == count, tensor.dtype, shape, " holds ",
          count, " numbers, not ", tensor.numbers ? tensor.numbers->size() : 0);

  int64_t end = shape.empty() ? -1 : shape[0];
  require(!tensor.rows ||
              (std::ssize(*tensor.rows) == end &&
               std::ranges::all_of(*tensor.rows, [&](int64_t row) { return row < tensor.height; })),
          "shape ", shape, " needs a number below ", tensor.height, " for each row");
  for (auto level = tensor.lod.rbegin(); level != tensor.lod.rend(); ++level) {
    require(!level->empty() && level->front() == 0 && level->back() == end &&
                std::ranges::is_sorted(*level),
            "the offsets ", Shape(*level), " must rise from 0 to ", end);
    end = std::ssize(*level) - 1;
  }
}

ExampleTensor read_tensor(Scanner& scanner) {
  ExampleTensor tensor{parse_dtype(scanner)};
  require(static_cast<bool>(tensor.dtype), "a tensor needs a dtype");
  tensor.shape = read_sizes(scanner, "[]");
  while (scanner.take("lod")) tensor.lod.push_back(read_sizes(scanner, "{}"));
  if (scanner.take("rows")) {
    tensor.rows = read_sizes(scanner, "{}");
    scanner.expect("of");
    tensor.height = read_size(scanner);
  }
  if (scanner.peek() == '{') {
    std::vector<Scalar>& numbers = tensor.numbers.emplace();
    read_list(scanner, "{}", [&] { numbers.push_back(read_number(scanner)); });
  }
  check_parts(tensor);
  return tensor;
}

// "1 to 5" and "1 or 5" start alike, so this reads on a copy of the scanner.
bool starts_interval(Scanner scanner, const Schema& schema) {
  try {
    Expression::parse(scanner, schema.args);
    return scanner.take("to");
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Example parse_example(std::string_view text, const Schema& schema) {
  Scanner scanner(text, "example");
  const auto arena = std::make_shared<Arena>();
  Example example{std::vector<ExampleArg>(schema.args.size()), arena};
  for (bool more = !scanner.at_end(); more; more = scanner.take(",")) {
    const int index = expect_arg(scanner, schema);
    const Argument& arg = schema.args[index];
    ExampleArg& given = example.args[index];
    require(!given.tensors && given.attribute.type == OPDOCK_VALUE_NONE, arg.name,
            " is given twice");
    scanner.expect("=");
    with_subject(arg.name, [&] {
      if (!arg.type->is_tensor()) {
        given.attribute = parse_literal(scanner, *arg.type, *arena);
      } else if (arg.type->is_list) {
        std::vector<ExampleTensor>& list = given.tensors.emplace();
        read_list(scanner, "{}", [&] { list.push_back(read_tensor(scanner)); });
      } else {
        given.tensors.emplace().push_back(read_tensor(scanner));
      }
    });
  }
  scanner.expect_end();
  return example;
}

std::vector<ValueRange> parse_ranges(std::string_view text, const Schema& schema, Arena& arena) {
  Scanner scanner(text, "range");
  std::vector<ValueRange> ranges;
  do {
    ValueRange& range = ranges.emplace_back(expect_arg(scanner, schema));
    const Argument& arg = schema.args[range.arg];
    scanner.expect(":");
    if (arg.type->is_tensor() || starts_interval(scanner, schema)) {
      const uint32_t type = arg.type->value;
      require(type < OPDOCK_VALUE_STRING || type > OPDOCK_VALUE_DEVICE, arg.name, " has the type ",
              arg.type->name, ", whose values are listed with \"or\" between them");
      range.low = Expression::parse(scanner, schema.args);
      scanner.expect("to");
      range.high = Expression::parse(scanner, schema.args);
      continue;
    }
    do {
      range.choices.emplace_back(parse_literal(scanner, *arg.type, arena));
    } while (scanner.take("or"));
  } while (scanner.take(","));
  scanner.expect_end();
  return ranges;
}

}  // namespace opdock::core
