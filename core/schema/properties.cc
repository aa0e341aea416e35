// set_property: one reader for each key.

#include <algorithm>

#include "core/base/error.h"
#include "core/schema/example.h"
#include "core/schema/literal.h"
#include "core/schema/op_definition.h"

namespace opdock::core {
namespace {

template <class Range>
int expect_one_of(const Range& named, std::string_view name, std::string_view what) {
  const int index = find_by_name(named, name);
  if (index != no_index) return index;
  std::vector<std::string_view> names;
  names.reserve(named.size());
  for (const auto& item : named) names.push_back(item.name);
  fail(ErrorCode::invalid_argument, name, " is not ", what, suggest(name, names));
}

class PropertyReader {
 public:
  PropertyReader(OpDefinition& op, std::string_view value)
      : op_(op), value_(value), scanner_(value, "value") {}

  void doc() { op_.doc = value_; }
  void forward() { op_.forward = parse_schema(value_); }

  // No call needs these three, so they are only checked. A tester reads their text.
  void example() { parse_example(value_, op_.schema); }
  void range() {
    Arena arena;
    parse_ranges(value_, op_.schema, arena);
  }

  void skip_check() {
    each([&] { scanner_.expect_name("the name of a stage"); });
  }

  void invoke() {
    require(!scanner_.at_end(), "it is empty");
    op_.invoke = scanner_.rest();
  }

  void backward() {
    op_.backward_name = scanner_.expect_name("the name of an op of this plugin");
    scanner_.expect_end();
  }

  void rule() {
    struct Stored {
      Arena arena;
      Rule rule;
    };
    const auto stored = std::make_shared<Stored>();
    stored->rule = parse_rule(stored->arena.copy(value_), op_.tensor_arg_count, op_.outputs.size(),
                              stored->arena);
    op_.rule = {stored, &stored->rule};
  }

  void effectful() { op_.is_effectful = flag(); }

  // These two are only checked as well. The engines' adapters read their text.
  void elementwise() { flag(); }

  // "lower", or a policy for each device that has one: "cpu: lower, cuda: float32".
  void autocast() {
    const auto policy = [&] {
      if (!scanner_.take("float32") && !scanner_.take("lower")) {
        scanner_.fail_expecting("float32 or lower");
      }
    };
    if (value_.find(':') == std::string_view::npos) {
      policy();
      return scanner_.expect_end();
    }
    each([&] {
      if (!scanner_.take("cpu") && !scanner_.take("cuda")) scanner_.fail_expecting("cpu or cuda");
      scanner_.expect(":");
      policy();
    });
  }

  void optional() {
    each([&] {
      const std::string_view name = scanner_.expect_name("a name");
      const int output = find_by_name(op_.schema.outputs, name);
      if (output != no_index) op_.outputs[output].is_optional = true;
      if (output == no_index || find_by_name(op_.schema.args, name) != no_index) {
        op_.args[tensor_arg(name)].is_optional = true;
      }
    });
  }

  void intermediate() {
    each([&] { op_.outputs[output()].is_intermediate = true; });
    require(!std::ranges::all_of(op_.outputs, &OutputTraits::is_intermediate),
            "it leaves no output visible");
  }

  void support_trans_dtype() {
    each([&] { op_.args[tensor_arg()].is_converted = true; });
  }

  void skip_transform() {
    each([&] { op_.args[tensor_arg()].skips_transform = true; });
  }

  void no_need_buffer() {
    each([&] {
      ArgTraits& traits = op_.args[tensor_arg()];
      traits.needs_data = false;
      traits.has_zero_gradient = true;
    });
  }

  void zero_gradient() {
    each([&] { op_.args[tensor_arg()].has_zero_gradient = true; });
  }

  void accepts_unknown() {
    each([&] {
      const int arg = expect_one_of(op_.schema.args, scanner_.expect_name("a name"), "an argument");
      const Type& type = *op_.schema.args[arg].type;
      const bool is_integer = type.value == OPDOCK_VALUE_INT && type.takes_tensor && !type.is_list;
      require(is_integer || type.value == OPDOCK_VALUE_INTS, op_.schema.args[arg].name,
              " has the type ", type.name, ", where Scalar(int) or a list of integers is needed");
      op_.args[arg].accepts_unknown = true;
    });
  }

  void inplace() {
    pairs(&OutputTraits::inplace_arg);
    op_.is_inplace = op_.name.ends_with('_');
  }

  void view() {
    pairs(&OutputTraits::view_arg);
    for (size_t i = 0; i < op_.outputs.size(); ++i) {
      require(op_.outputs[i].view_arg == no_index || !op_.schema.outputs[i].is_list,
              op_.schema.outputs[i].name, " is a list, and only a Tensor can be a view");
    }
  }

  void layout() {
    op_.layout_arg = tensor_arg();
    scanner_.expect_end();
  }

  void backend() {
    do {
      op_.backend.push_back(tensor_or(OPDOCK_VALUE_DEVICE, scanner_.expect_name("a name")));
    } while ((scanner_.take(">") || scanner_.take(",")) && !scanner_.at_end());
    scanner_.expect_end();
  }

  void data_type() {
    do {
      DataTypeSource& source = op_.data_type.emplace_back();
      if (scanner_.rest().starts_with("DataType::")) {
        source.fixed = parse_dtype(scanner_);
        continue;
      }
      source.as_complex = scanner_.take("complex(");
      do {
        source.args.push_back(tensor_or(OPDOCK_VALUE_DTYPE, scanner_.expect_name("a name")));
      } while (scanner_.take(",") && !scanner_.at_end());
      if (source.as_complex) scanner_.expect(")");
    } while (scanner_.take(">") && !scanner_.at_end());
    scanner_.expect_end();
  }

  // "mask: bool, y: x", or "bool" for all outputs.
  void out_dtype() {
    const auto assign = [&](OutputTraits& output, std::string_view name) {
      output.dtype = dtype_named(name);
      if (!output.dtype) output.dtype_arg = tensor_or(OPDOCK_VALUE_DTYPE, name);
    };
    if (value_.find(':') == std::string_view::npos) {
      const std::string_view name = scanner_.expect_name("a dtype or an argument");
      for (OutputTraits& output : op_.outputs) assign(output, name);
      return scanner_.expect_end();
    }
    each([&] {
      OutputTraits& named = op_.outputs[output()];
      scanner_.expect(":");
      assign(named, scanner_.expect_name("a dtype or an argument"));
    });
  }

  // "x, y; w", "each x", "x if bias == 0"
  void linear() {
    do {
      LinearGroup& group = op_.linear.emplace_back();
      std::string_view name = scanner_.expect_name("a name");
      if (name == "each" && find_by_name(op_.schema.args, name) == no_index) {
        group.is_per_item = true;
        name = scanner_.expect_name("the name of a list");
      }
      group.args.push_back(tensor_arg(name));
      require(!group.is_per_item || op_.schema.args[group.args[0]].type->is_list, "each needs a ",
              "list, and ", name, " is not one");
      while (!group.is_per_item && scanner_.take(",")) group.args.push_back(tensor_arg());
      if (scanner_.take("if ")) read_condition(group);
    } while (scanner_.take(";"));
    scanner_.expect_end();
  }

 private:
  bool flag() {
    const bool is_set = scanner_.take("true");
    if (!is_set && !scanner_.take("false")) scanner_.fail_expecting("true or false");
    scanner_.expect_end();
    return is_set;
  }

  void read_condition(LinearGroup& group) {
    const std::string_view name = scanner_.expect_name("an attribute");
    group.condition_arg = expect_one_of(op_.schema.args, name, "an argument");
    const Type& type = *op_.schema.args[group.condition_arg].type;
    require(!type.is_tensor(), "a condition needs an attribute, and ", name, " is a tensor");
    scanner_.expect("==");
    const auto storage = std::make_shared<Arena>(64);
    group.condition_value = parse_literal(scanner_, type, *storage);
    group.storage = storage;
  }

  template <class ReadItem>
  void each(const ReadItem& read_item) {
    do {
      read_item();
    } while (scanner_.take(",") && !scanner_.at_end());
    scanner_.expect_end();
  }

  // "(x -> out), (y -> y_out)" or "(x -> out, y -> y_out)"
  void pairs(int OutputTraits::* field) {
    bool is_open = false;
    each([&] {
      is_open = is_open || scanner_.take("(");
      const int from = tensor_arg();
      scanner_.expect("->");
      const int to = output();
      is_open = is_open && !scanner_.take(")");

      const Argument& arg = op_.schema.args[from];
      const Output& out = op_.schema.outputs[to];
      require(arg.type->is_list == out.is_list, "of ", arg.name, " and ", out.name,
              " one is a list and the other is not");
      require(op_.outputs[to].*field == no_index, out.name, " is in two pairs");
      op_.outputs[to].*field = from;
    });
    if (is_open) scanner_.expect(")");
  }

  int output() {
    return expect_one_of(op_.schema.outputs, scanner_.expect_name("a name"), "an output");
  }

  int tensor_arg() { return tensor_arg(scanner_.expect_name("a name")); }
  int tensor_arg(std::string_view name) { return tensor_or(OPDOCK_VALUE_TENSOR, name); }

  int tensor_or(uint32_t other_type, std::string_view name) {
    const int index = expect_one_of(op_.schema.args, name, "an argument");
    const Type& type = *op_.schema.args[index].type;
    require(type.is_tensor() || type.value == other_type, name, " has the type ", type.name,
            ", where ", describe_type(other_type), " is needed");
    return index;
  }

  OpDefinition& op_;
  std::string_view value_;
  Scanner scanner_;
};

struct Property {
  std::string_view name;
  void (PropertyReader::*read)();
};

constexpr std::array properties{
    Property{"accepts_unknown", &PropertyReader::accepts_unknown},
    Property{"autocast", &PropertyReader::autocast},
    Property{"backend", &PropertyReader::backend},
    Property{"backward", &PropertyReader::backward},
    Property{"data_type", &PropertyReader::data_type},
    Property{"doc", &PropertyReader::doc},
    Property{"effectful", &PropertyReader::effectful},
    Property{"elementwise", &PropertyReader::elementwise},
    Property{"example", &PropertyReader::example},
    Property{"forward", &PropertyReader::forward},
    Property{"inplace", &PropertyReader::inplace},
    Property{"intermediate", &PropertyReader::intermediate},
    Property{"invoke", &PropertyReader::invoke},
    Property{"layout", &PropertyReader::layout},
    Property{"linear", &PropertyReader::linear},
    Property{"no_need_buffer", &PropertyReader::no_need_buffer},
    Property{"optional", &PropertyReader::optional},
    Property{"out_dtype", &PropertyReader::out_dtype},
    Property{"range", &PropertyReader::range},
    Property{"rule", &PropertyReader::rule},
    Property{"skip_check", &PropertyReader::skip_check},
    Property{"skip_transform", &PropertyReader::skip_transform},
    Property{"support_trans_dtype", &PropertyReader::support_trans_dtype},
    Property{"view", &PropertyReader::view},
    Property{"zero_gradient", &PropertyReader::zero_gradient},
};

}  // namespace

void set_property(OpDefinition& op, std::string_view key, std::string_view value) {
  const Property& property = properties[expect_one_of(properties, key, "a property")];
  with_subject(key, [&] { (PropertyReader(op, value).*property.read)(); });
}

}  // namespace opdock::core
