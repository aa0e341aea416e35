#include "core/schema/invocation.h"

#include <algorithm>

#include "core/schema/literal.h"

namespace opdock::core {
namespace {

std::string take_op_name(Scanner& scanner) {
  std::string name(scanner.expect_name("an op's name"));
  if (scanner.take(".")) name += text('.', scanner.expect_name("an op's name"));
  return name;
}

}  // namespace

std::string invoked_name(const OpDefinition& op) {
  Scanner scanner(op.invoke, "invoke");
  std::string name = take_op_name(scanner);
  scanner.expect("(");
  return name;
}

Invocation::Invocation(const OpDefinition& op, const OpDefinition& target) {
  Scanner scanner(op.invoke, "invoke");
  take_op_name(scanner);
  scanner.expect("(");
  while (!scanner.take(")")) {
    if (!items_.empty()) scanner.expect(",");
    require(items_.size() < target.args.size(), "it passes too many arguments to ", target.name);
    const Type& type = *target.schema.args[items_.size()].type;
    Item& item = items_.emplace_back();

    Scanner ahead = scanner;
    item.arg = find_by_name(op.schema.args, ahead.take_name());
    if (item.arg == no_index) {
      if (type.is_tensor()) scanner.fail_expecting("one of the op's tensors");
      item.literal = parse_literal(scanner, type, *storage_);
      continue;
    }
    scanner = ahead;
    item.takes_dtype = op.schema.args[item.arg].type->name == "Tensor" && scanner.take(".dtype()");
  }
  scanner.expect_end();
  for (size_t i = items_.size(); i < target.args.size(); ++i) {
    const Argument& arg = target.schema.args[i];
    require(arg.has_default() || target.args[i].is_optional, "it passes no ", arg.name, " to ",
            target.name);
  }
  require(std::ranges::equal(op.schema.outputs, target.schema.outputs, {}, &Output::is_list,
                             &Output::is_list),
          "its outputs differ from those of ", format_schema(target.name, target.schema));
}

Values Invocation::arguments(Args args, Arena& arena) const {
  const Values result = arena.make_array<OpdockValue>(items_.size());
  std::ranges::transform(items_, result.begin(), [&](const Item& item) -> Value {
    if (item.arg == no_index) return item.literal;
    const OpdockValue& arg = args[item.arg];
    if (!item.takes_dtype || arg.type == OPDOCK_VALUE_NONE) return arg;
    return DType(arg.type == OPDOCK_VALUE_META ? arg.as.meta->dtype : arg.as.tensor->dtype);
  });
  return result;
}

}  // namespace opdock::core
