#include "core/schema/schema.h"

#include <unordered_set>

#include "core/base/error.h"
#include "core/schema/literal.h"

namespace opdock::core {
namespace {

// PyTorch's schemas write "Tensor? x", "Tensor?[] x" and "int? n".
void refuse_question_mark(Scanner& scanner, const Type& type, std::string_view usual_name) {
  if (!scanner.take("?")) return;
  require(type.is_tensor(), "a type has no \"?\"; write ", type.name,
          ", and give the attribute a default");
  scanner.take("[]");
  scanner.take("(");
  const std::string_view name = scanner.take_name();
  fail(ErrorCode::invalid_argument, "a type has no \"?\"; leave it out, and add .optional(\"",
       name.empty() ? usual_name : name, "\") to the op, or in YAML the key optional");
}

Argument parse_argument(Scanner& scanner, Arena& storage) {
  Argument arg{.type = &parse_type(scanner)};
  refuse_question_mark(scanner, *arg.type, "x");
  arg.name = scanner.expect_name("an argument's name");
  if (!scanner.take("=")) return arg;
  with_subject(lazy_text("the default of ", arg.name), [&] {
    const std::string_view start = scanner.rest();
    arg.default_value = parse_literal(scanner, *arg.type, storage);
    arg.default_text = scanner.since(start);
  });
  return arg;
}

Output parse_output(Scanner& scanner, std::span<const Argument> args) {
  if (scanner.at_end()) scanner.fail_expecting("an output, such as Tensor(out),");
  const Type& type = parse_type(scanner);
  require(type.is_tensor(), "an output must be a Tensor or Tensor[], not ", type.name);
  Output output{"out", type.is_list};
  refuse_question_mark(scanner, type, output.name);
  if (scanner.take("(")) {
    output.name = scanner.expect_name("an output's name");
    scanner.expect(")");
  }
  if (!scanner.take("{")) return output;
  with_subject(lazy_text("the size of ", output.name), [&] {
    require(output.is_list, "only a Tensor[] has one");
    const std::string_view start = scanner.rest();
    output.size = Expression::parse(scanner, args);
    output.size_text = scanner.since(start);
    scanner.expect("}");
  });
  return output;
}

template <class Range>
void require_distinct(const Range& named, std::string_view what) {
  std::unordered_set<std::string_view> seen;
  for (const auto& item : named) {
    require(seen.insert(item.name).second, "two ", what, " are named ", item.name);
  }
}

}  // namespace

Schema parse_schema(std::string_view text) {
  Scanner scanner(text, "schema");
  const auto storage = std::make_shared<Arena>(128);
  Schema schema{.name = std::string(scanner.expect_name("the op's name")), .storage = storage};

  scanner.expect("(");
  if (!scanner.take(")")) {
    do {
      schema.args.push_back(parse_argument(scanner, *storage));
    } while (scanner.take(","));
    if (!scanner.take(")")) scanner.fail_expecting(R"x("," or ")")x");
  }
  scanner.expect("->");
  do {
    schema.outputs.push_back(parse_output(scanner, schema.args));
  } while (scanner.take(","));
  scanner.expect_end();

  require_distinct(schema.args, "arguments");
  require_distinct(schema.outputs, "outputs");
  return schema;
}

std::string format_schema(std::string_view name, const Schema& schema) {
  std::string line = text(name, '(');
  for (const Argument& arg : schema.args) {
    line += text(&arg == schema.args.data() ? "" : ", ", arg.type->name, ' ', arg.name);
    if (arg.has_default()) line += text(" = ", arg.default_text);
  }
  line += ") -> ";
  for (const Output& output : schema.outputs) {
    line += text(&output == schema.outputs.data() ? "" : ", ", "Tensor", output.is_list ? "[]" : "",
                 '(', output.name, ')');
    if (output.size) line += text('{', output.size_text, '}');
  }
  return line;
}

}  // namespace opdock::core
