#include "hosts/cli/infer.h"

#include <opdock/host.h>

#include <algorithm>
#include <iostream>
#include <list>

#include "core/schema/scanner.h"
#include "hosts/cli/arguments.h"
#include "hosts/cli/op_info.h"
#include "hosts/cli/symbols.h"
#include "hosts/cli/words.h"

namespace opdock::cli {
namespace {

// Whether the value of an argument has a description in it, such as float32[batch, 6].
bool has_description(const OpdockArgInfo& arg, std::string_view word) {
  if (word.ends_with(".npy")) return false;
  if (arg.type == OPDOCK_VALUE_TENSOR) return word.find('[') != word.npos;
  return has_flag(arg, OPDOCK_ARG_TAKES_TENSOR) && word.find('[', 1) != word.npos;
}

class Descriptions {
 public:
  explicit Descriptions(Symbols& symbols) : symbols_(symbols) {}

  // Descriptions between commas, among which an attribute may have numbers.
  Value read(const OpdockArgInfo& arg, std::string_view word) {
    std::vector<Value>& items = lists_.emplace_back();
    core::Scanner scanner(word, "description");
    do {
      const std::string_view next = scanner.rest().substr(0, scanner.rest().find(','));
      if (arg.type == OPDOCK_VALUE_TENSOR || next.find('[') != next.npos) {
        items.push_back(keep(read_meta(scanner)));
      } else {
        items.push_back(parse_value(OPDOCK_VALUE_SCALAR, next));
        scanner.advance(next.size());
      }
    } while (scanner.take(","));
    scanner.expect_end();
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
  OpdockMetaTensor read_meta(core::Scanner& scanner) {
    const std::string_view dtype = scanner.expect_name("a tensor such as float32[batch, 6]");
    OpdockMetaTensor meta{.struct_size = sizeof meta,
                          .dtype = parse_value(OPDOCK_VALUE_DTYPE, dtype).as.dtype,
                          .sequences = OPDOCK_DIM_UNKNOWN};
    scanner.expect("[");
    if (scanner.take("...")) meta.rank = OPDOCK_RANK_UNKNOWN;
    for (bool more = meta.rank == 0 && scanner.peek() != ']'; more; more = scanner.take(",")) {
      require(meta.rank < OPDOCK_MAX_RANK, "its rank is past the limit of ", OPDOCK_MAX_RANK);
      meta.dims[meta.rank++] = read_size(scanner);
    }
    scanner.expect("]");
    for (std::string_view word; !(word = scanner.take_name()).empty();) {
      if (word == "rows") {
        meta.kind = OPDOCK_KIND_SELECTED_ROWS;
      } else if (word == "lod") {
        meta.lod_levels = read_number(scanner, "the number of levels");
      } else {
        require(word == "nchw" || word == "nhwc", "expected rows, nchw, nhwc or lod, but got ",
                word);
        meta.layout = word == "nchw" ? OPDOCK_LAYOUT_NCHW : OPDOCK_LAYOUT_NHWC;
      }
    }
    return meta;
  }

  int64_t read_size(core::Scanner& scanner) {
    if (scanner.take("?")) return OPDOCK_DIM_UNKNOWN;
    const std::string_view name = scanner.take_word();
    return name.empty() ? read_number(scanner, "a number from 0 up, a name or ?")
                        : symbols_.named(std::string(name));
  }

  static int64_t read_number(core::Scanner& scanner, const char* what) {
    const std::string_view rest = scanner.rest();
    const std::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789"));
    if (digits.empty()) scanner.fail_expecting(what);
    scanner.advance(digits.size());
    return parse_value(OPDOCK_VALUE_INT, digits).as.integer;
  }

  Symbols& symbols_;
  std::list<OpdockMetaTensor> metas_;
  std::list<std::vector<Value>> lists_;
};

void print(const std::string& name, const OpdockValue& output, const Symbols& symbols) {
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
  for (int i = 0; i < meta.rank; ++i)
    std::cout << (i > 0 ? ", " : "") << symbols.text_of(meta.dims[i]);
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
  Symbols symbols;
  Descriptions descriptions(symbols);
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
  for (size_t i = 0; i < outputs.size(); ++i) {
    const OpdockArgInfo& output = *info->outputs[i];
    if (!has_flag(output, OPDOCK_ARG_INTERMEDIATE))
      print(output.name, outputs.values()[i], symbols);
  }
}

}  // namespace opdock::cli
