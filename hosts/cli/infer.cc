// `opdock infer`: prints the shapes and dtypes of an op's outputs, without running it.

#include <opdock/c_api/symbol_table.h>
#include <opdock/host.h>

#include <algorithm>
#include <iostream>
#include <list>
#include <memory>

#include "hosts/cli/commands.h"
#include "hosts/command/runtime/arguments.h"
#include "hosts/command/runtime/op_info.h"
#include "hosts/command/runtime/plugins.h"
#include "hosts/command/runtime/tensor_files.h"
#include "hosts/command/runtime/words.h"

namespace opdock::cli {
namespace {

// Whether the value of an argument has a description in it, such as float32[batch, 6].
bool has_description(const OpdockArgInfo& arg, std::string_view word) {
  if (names_tensor_files(word)) return false;
  if (arg.type == OPDOCK_VALUE_TENSOR) return word.find('[') != word.npos;
  return has_flag(arg, OPDOCK_ARG_TAKES_TENSOR) && word.find('[', 1) != word.npos;
}

// Reads descriptions. The values that it gives point into it.
class Descriptions {
 public:
  explicit Descriptions(OpdockSymbolTable* symbols) : symbols_(symbols) {}

  // Descriptions between commas, among which an attribute may have numbers.
  Value read(const OpdockArgInfo& arg, std::string_view word) {
    std::vector<Value>& items = lists_.emplace_back();
    rest_ = word;
    do {
      const std::string_view next = rest().substr(0, rest().find(','));
      if (arg.type == OPDOCK_VALUE_TENSOR || next.find('[') != next.npos) {
        items.push_back(keep(read_meta()));
      } else {
        items.push_back(parse_value(OPDOCK_VALUE_SCALAR, next));
        rest_.remove_prefix(next.size());
      }
    } while (take(","));
    expect(rest().empty(), "to end");
    return items.size() > 1 || has_flag(arg, OPDOCK_ARG_LIST) ? Value::list(items) : items[0];
  }

  // The same value, with a description for each tensor.
  Value describe(const OpdockValue& value) {
    if (value.type == OPDOCK_VALUE_LIST) {
      std::vector<Value>& items = lists_.emplace_back();
      for (size_t i = 0; i < value.as.list.size; ++i)
        items.push_back(describe(value.as.list.data[i]));
      return Value::list(items);
    }
    if (value.type != OPDOCK_VALUE_TENSOR) return value;
    const TensorView tensor(value.as.tensor);
    OpdockMetaTensor meta{
        .struct_size = sizeof meta, .rank = tensor.rank(), .dtype = tensor.dtype()};
    std::ranges::copy(tensor.shape(), meta.dims);
    return keep(meta);
  }

 private:
  Value keep(const OpdockMetaTensor& meta) {
    OpdockValue value{OPDOCK_VALUE_META};
    value.as.meta = &metas_.emplace_back(meta);
    return value;
  }

  // float32[batch, ?, 6] or float32[...], and then any of: rows, nchw, nhwc, lod LEVELS.
  OpdockMetaTensor read_meta() {
    const std::string_view dtype = take_name();
    expect(!dtype.empty(), "a tensor such as float32[batch, 6]");
    OpdockMetaTensor meta{.struct_size = sizeof meta,
                          .dtype = parse_value(OPDOCK_VALUE_DTYPE, dtype).as.dtype,
                          .sequences = OPDOCK_DIM_UNKNOWN};
    expect(take("["), R"("[")");
    if (take("...")) meta.rank = OPDOCK_RANK_UNKNOWN;
    for (bool more = meta.rank == 0 && !rest().starts_with(']'); more; more = take(",")) {
      require(meta.rank < OPDOCK_MAX_RANK, "its rank is past the limit of ", OPDOCK_MAX_RANK);
      meta.dims[meta.rank++] = read_size();
    }
    expect(take("]"), R"("]")");
    for (std::string_view word; !(word = take_name()).empty();) {
      if (word == "rows") {
        meta.kind = OPDOCK_KIND_SELECTED_ROWS;
      } else if (word == "lod") {
        meta.lod_levels = read_number("the number of levels");
      } else {
        require(word == "nchw" || word == "nhwc", "expected rows, nchw, nhwc or lod, but got ",
                word);
        meta.layout = word == "nchw" ? OPDOCK_LAYOUT_NCHW : OPDOCK_LAYOUT_NHWC;
      }
    }
    return meta;
  }

  int64_t read_size() {
    if (take("?")) return OPDOCK_DIM_UNKNOWN;
    const std::string_view name = take_name();
    if (name.empty()) return read_number("a number from 0 up, a name or ?");
    int64_t symbol = 0;
    check(opdock_symbol_table_parse(symbols_, name.data(), name.size(), &symbol));
    return symbol;
  }

  int64_t read_number(const char* what) {
    const std::string_view digits = rest().substr(0, rest().find_first_not_of("0123456789"));
    expect(!digits.empty() && take(digits), what);
    return parse_value(OPDOCK_VALUE_INT, digits).as.integer;
  }

  // Empty if no name comes next.
  std::string_view take_name() {
    const std::string_view name = leading_name(rest());
    rest_.remove_prefix(name.size());
    return name;
  }

  bool take(std::string_view token) {
    if (!rest().starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(bool is_there, std::string_view what) {
    require(is_there, "the description needs ", what, " at ",
            rest().empty() ? "its end" : text('"', rest(), '"'));
  }

  // What has not been read, without the spaces before it.
  std::string_view rest() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n\v\f\r"), rest_.size()));
    return rest_;
  }

  OpdockSymbolTable* symbols_;
  std::string_view rest_;
  std::list<OpdockMetaTensor> metas_;
  std::list<std::vector<Value>> lists_;
};

void print(const std::string& name, const OpdockValue& output, const OpdockSymbols& symbols) {
  if (output.type == OPDOCK_VALUE_LIST) {
    for (size_t i = 0; i < output.as.list.size; ++i) {
      print(text(name, '[', i, ']'), output.as.list.data[i], symbols);
    }
    return;
  }
  std::cout << name << ": ";
  if (output.type == OPDOCK_VALUE_NONE) {
    std::cout << "not produced\n";
    return;
  }
  const OpdockMetaTensor& meta = *output.as.meta;
  std::cout << text(DType(meta.dtype), meta.rank == OPDOCK_RANK_UNKNOWN ? "[..." : "[");
  for (int i = 0; i < meta.rank; ++i) {
    const int64_t size = meta.dims[i];
    std::cout << (i > 0 ? ", " : "")
              << (size == OPDOCK_DIM_UNKNOWN ? "?"
                  : size >= 0                ? text(size)
                                             : symbols.name(symbols.user, size));
  }
  std::cout << ']' << (meta.kind == OPDOCK_KIND_SELECTED_ROWS ? " rows" : "")
            << (meta.layout == OPDOCK_LAYOUT_NCHW ? " nchw" : "")
            << (meta.layout == OPDOCK_LAYOUT_NHWC ? " nhwc" : "")
            << (meta.lod_levels > 0 ? text(" lod ", meta.lod_levels) : "") << '\n';
}

}  // namespace

void infer(const InferOptions& options) {
  const Runtime runtime = open_runtime(options.plugins);
  const Op op = runtime.op(options.op);
  const Op::Info info = op.describe();
  OpdockSymbolTable* table = nullptr;
  check(opdock_symbol_table_create(&table));
  const std::unique_ptr<OpdockSymbolTable, void (*)(OpdockSymbolTable*)> owned(
      table, opdock_symbol_table_destroy);
  const OpdockSymbols& symbols = *opdock_symbol_table_symbols(table);
  Descriptions descriptions(table);
  const Arguments arguments(
      *info, options.arguments, [&](const OpdockArgInfo& arg, std::string_view word) {
        return has_description(arg, word) ? descriptions.read(arg, word) : Value();
      });
  std::vector<Value> args(arguments.values().begin(), arguments.values().end());
  for (size_t i = 0; i < args.size(); ++i) {
    if (info->args[i]->type == OPDOCK_VALUE_TENSOR) args[i] = descriptions.describe(args[i]);
  }

  Outputs outputs(info->output_count);
  check(opdock_op_infer(op.raw(), args.data(), args.size(), outputs.values().data(), outputs.size(),
                        &symbols));
  try {
    check(opdock_symbol_table_take_error(table));
  } catch (const Error& error) {
    fail(error.code(), info->name, ": ", error.what());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const OpdockArgInfo& output = *info->outputs[i];
    if (!has_flag(output, OPDOCK_ARG_INTERMEDIATE))
      print(output.name, outputs.values()[i], symbols);
  }
}

}  // namespace opdock::cli
