#include "hosts/command/runtime/arguments.h"

#include <optional>

#include "hosts/command/runtime/op_info.h"
#include "hosts/command/runtime/tensor_files.h"
#include "hosts/command/runtime/words.h"

namespace opdock::cli {

Arguments::Arguments(const OpdockOpInfo& op, const std::vector<std::string>& words,
                     const Reader& read_special)
    : values_(op.arg_count) {
  // All names are checked before any file is read.
  std::vector<std::optional<std::string_view>> given(op.arg_count);
  for (const std::string& word : words) {
    const std::optional<Assignment> assignment = split_assignment(word);
    require(assignment.has_value(), op.name, ": expected NAME=VALUE, but got '", word,
            "'; the schema is ", op.schema);
    auto& slot = given[index_of(op, args_of(op), "argument", assignment->name)];
    require(!slot, op.name, ": ", assignment->name,
            " is given twice; the items of a list go between commas");
    slot = assignment->value;
  }
  for (size_t i = 0; i < given.size(); ++i) {
    try {
      if (!given[i]) continue;
      if (read_special) values_[i] = read_special(*op.args[i], *given[i]);
      if (values_[i].type == OPDOCK_VALUE_NONE) values_[i] = parse(*op.args[i], *given[i]);
    } catch (const Error& error) {
      fail(error.code(), op.name, ": ", op.args[i]->name, ": ", error.what());
    }
  }
}

Value Arguments::parse(const OpdockArgInfo& arg, std::string_view word) {
  if (has_flag(arg, OPDOCK_ARG_LIST)) {
    const bool is_text = arg.type == OPDOCK_VALUE_TENSOR || arg.type == OPDOCK_VALUE_STRING;
    std::vector<Value>& list = lists_.emplace_back();
    for (const auto& item : items_.emplace_back(is_text ? split_list(word) : split_numbers(word))) {
      list.push_back(parse_item(arg, item));
    }
    return Value::list(list);
  }
  return parse_item(arg, word);
}

Value Arguments::parse_item(const OpdockArgInfo& arg, std::string_view word) {
  if (arg.type == OPDOCK_VALUE_TENSOR ||
      (has_flag(arg, OPDOCK_ARG_TAKES_TENSOR) && names_tensor_files(word))) {
    return tensors_.emplace_back(read_tensor(std::string(word)));
  }
  if (arg.type == OPDOCK_VALUE_INTS) {
    std::vector<int64_t>& ints = ints_.emplace_back();
    for (const std::string& item : split_numbers(word)) {
      ints.push_back(parse_value(OPDOCK_VALUE_INT, item).as.integer);
    }
    return Span<const int64_t>(ints);
  }
  if (arg.type == OPDOCK_VALUE_FLOATS) {
    std::vector<double>& floats = floats_.emplace_back();
    for (const std::string& item : split_numbers(word)) {
      floats.push_back(parse_value(OPDOCK_VALUE_FLOAT, item).as.real);
    }
    return Span<const double>(floats);
  }
  return parse_value(arg.type, word);
}

}  // namespace opdock::cli
