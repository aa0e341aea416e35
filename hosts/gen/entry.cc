#include "hosts/gen/entry.h"

#include <algorithm>
#include <numeric>

#include "core/base/error.h"
#include "hosts/gen/library.h"

namespace opdock::gen {
namespace {

using Keys = std::vector<std::string_view>;

// The keys of one mapping.
struct Vocabulary {
  Keys properties;  // go to the core as they are
  Keys others;
  Keys ignored;  // Paddle's
};

const Vocabulary op_keys{
    {"doc", "forward", "optional", "intermediate", "inplace", "view", "out_dtype", "effectful",
     "no_need_buffer", "accepts_unknown", "invoke", "backward", "linear", "example", "range",
     "skip_check", "zero_gradient", "autocast", "elementwise"},
    {"op", "backward_op", "args", "output", "rule", "infer_meta", "shard", "kernel",
     "data_transform", "support_dygraph_mode"},
    {"composite", "interfaces", "traits"}};
const Vocabulary function_keys{{}, {"func", "param"}};
const Vocabulary infer_keys{{}, {"func", "param", "spmd_rule"}, {"local_shape", "global_shape"}};
const Vocabulary kernel_keys{{"data_type", "backend", "layout"}, {"func", "param"}};
const Vocabulary transform_keys{{"skip_transform", "support_trans_dtype"}};

template <class... Parts>
void require_at(const Field& field, bool condition, const Parts&... parts) {
  if (!condition) throw Mistake(field.where, ErrorCode::invalid_argument, parts...);
}

// Runs `read` on the text of a field, whose key and line its errors get.
template <class Read>
void scan(const Field& field, const Read& read) {
  try {
    require(field.fields.empty(), "it must be text, not a mapping");
    core::Scanner scanner(field.value, "value");
    read(scanner);
    scanner.expect_end();
  } catch (const Error& error) {
    throw Mistake(field.where, error.code(), field.key, ": ", error.what());
  }
}

const Field& expect(const Field& mapping, std::string_view key, std::string_view example) {
  const Field* field = mapping.find(key);
  require_at(field != nullptr ? *field : mapping, field != nullptr && !field->value.empty(),
             mapping.key.empty() ? "it" : mapping.key, " has no ", key, "; write \"", key, ": ",
             example, '"');
  return *field;
}

bool read_flag(const Field* field, bool otherwise) {
  if (field == nullptr) return otherwise;
  require_at(*field, field->flag.has_value(), field->key, " must be true or false");
  return field->flag.value_or(otherwise);
}

core::OpDefinition define(const Field& yaml, std::string_view name_space) {
  require_at(yaml, (yaml.find("op") != nullptr) != (yaml.find("backward_op") != nullptr),
             R"(an entry needs either "op: NAME" or "backward_op: NAME")");
  const std::string_view name = op_name(yaml);
  require_at(yaml, core::is_identifier(name),
             "a name has letters, digits and underscores, and does not start with a digit");
  const Field& args = expect(yaml, "args", "(Tensor x)");
  const Field& output = expect(yaml, "output", "Tensor(out)");
  // The arguments are tried alone first, so that a mistake gets the right line.
  at(args.where, [&] { core::parse_schema(text(name, ' ', args.value, " -> Tensor")); });
  return at(output.where, [&] {
    const core::Schema schema =
        core::parse_schema(text(name, ' ', args.value, " -> ", output.value));
    for (const core::Output& each : schema.outputs) {
      if (!each.is_list || each.size || yaml.find("invoke") == nullptr) continue;
      fail(ErrorCode::unimplemented, "the size of its list output ", each.name,
           " can't be taken from the op that it invokes; write it, as in Tensor[](", each.name,
           "){x.size()}");
    }
    return core::define_op(name_space, core::format_schema(name, schema));
  });
}

// One side of {dense, selected_rows -> dense}.
std::string read_kinds(core::Scanner& scanner, size_t count, std::string_view side) {
  std::vector<std::string> kinds;
  for (bool more = scanner.peek() != '-'; more; more = scanner.take(",")) {
    const std::string& kind = kinds.emplace_back(scanner.expect_name("dense or selected_rows"));
    require(kind == "dense" || kind == "selected_rows", "unknown kind ", kind,
            "; the kinds are dense and selected_rows");
  }
  require(kinds.size() == count, "it gives ", kinds.size(), " kinds for ", count, ' ', side);
  return join(kinds);
}

class EntryReader {
 public:
  EntryReader(Entry& entry, Report& report) : entry_(entry), op_(entry.op), report_(report) {}

  void read(const Field& yaml) {
    read_properties(yaml, op_keys);
    if (const Field* rule = yaml.find("rule")) read_rule(*rule);
    if (const Field* infer = yaml.find("infer_meta")) read_infer(*infer);
    if (const Field* shard = yaml.find("shard")) entry_.shard = read_function(*shard);
    if (const Field* kernel = yaml.find("kernel")) read_kernels(*kernel);
    if (const Field* transform = yaml.find("data_transform")) {
      read_properties(*transform, transform_keys);
    }
    op_.has_rule_function = entry_.rule.has_value();
    op_.has_infer_function = entry_.infer.has_value();
  }

 private:
  void read_properties(const Field& mapping, const Vocabulary& keys) {
    require_at(mapping, mapping.value.empty(), mapping.key,
               " must be a mapping, with keys such as ",
               (keys.others.empty() ? keys.properties : keys.others).front());
    for (const Field& field : mapping.fields) {
      if (std::ranges::count(keys.properties, field.key) > 0) {
        set_property(field);
      } else if (std::ranges::count(keys.ignored, field.key) > 0) {
        report_.add_ignored_key(field.key);
      } else if (std::ranges::count(keys.others, field.key) == 0) {
        Keys known = keys.properties;
        known.insert(known.end(), keys.others.begin(), keys.others.end());
        require_at(field, false, "unknown key ", field.key, mapping.key.empty() ? "" : " in ",
                   mapping.key, core::suggest(field.key, known));
      }
    }
  }

  void set_property(const Field& field) {
    if (field.items && field.items->empty()) return;
    std::vector<std::string> pairs;
    pairs.reserve(field.fields.size());
    for (const Field& pair : field.fields) pairs.push_back(text(pair.key, ": ", pair.value));
    std::string value = pairs.empty() ? field.value : join(pairs);
    if (field.key == "effectful" || field.key == "elementwise") {
      value = read_flag(&field, false) ? "true" : "false";
    }
    const bool is_repeated = field.key == "example" && field.items;
    for (const std::string& each : is_repeated ? *field.items : std::vector{value}) {
      at(field.where, [&] { core::set_property(op_, field.key, each); });
      entry_.properties.push_back({field.key, each, field.where});
    }
  }

  void read_rule(const Field& rule) {
    if (rule.fields.empty()) return set_property(rule);
    entry_.rule = read_function(rule);
  }

  Function read_function(const Field& mapping) {
    read_properties(mapping, function_keys);
    return {read_name(expect(mapping, "func", "NAME")), read_args(mapping.find("param"))};
  }

  void read_infer(const Field& infer) {
    read_properties(infer, infer_keys);
    entry_.infer = {read_name(expect(infer, "func", "NAME")), read_args(infer.find("param"))};
    if (const Field* rule = infer.find("spmd_rule")) {
      require_at(*rule, !entry_.rule && !op_.rule, "give either rule or spmd_rule, not both");
      entry_.rule = {read_name(*rule), read_args(nullptr)};
    }
  }

  // Paddle separates the functions by commas or by spaces.
  void read_kernels(const Field& kernel) {
    read_properties(kernel, kernel_keys);
    require_at(kernel, op_.invoke.empty(), "give either kernel or invoke, not both");
    const std::vector<int> args = read_args(kernel.find("param"), /*may_repeat=*/false);
    const size_t tensor_count = std::ranges::count_if(
        args, [&](int arg) { return op_.schema.args[arg].type->is_tensor(); });
    scan(expect(kernel, "func", "NAME"), [&](core::Scanner& scanner) {
      do {
        Function function{std::string(scanner.expect_name("a name")), args};
        if (scanner.take("{")) {
          function.kinds = read_kinds(scanner, tensor_count, "inputs") + " -> ";
          scanner.expect("->");
          function.kinds += read_kinds(scanner, op_.outputs.size(), "outputs");
          scanner.expect("}");
        }
        entry_.kernels.push_back(std::move(function));
        scanner.take(",");
      } while (!scanner.at_end());
    });
  }

  static std::string read_name(const Field& field) {
    std::string name;
    scan(field, [&](core::Scanner& scanner) { name = scanner.expect_name("a function's name"); });
    return name;
  }

  std::vector<int> read_args(const Field* param, bool may_repeat = true) const {
    std::vector<int> args(param == nullptr ? op_.args.size() : 0);
    std::iota(args.begin(), args.end(), 0);
    if (param == nullptr) return args;
    scan(*param, [&](core::Scanner& scanner) {
      for (bool more = !scanner.at_end(); more; more = scanner.take(",")) {
        const std::string_view name = scanner.expect_name("an argument's name");
        args.push_back(core::find_by_name(op_.schema.args, name));
        require(args.back() != core::no_index, name, " is not an argument");
        require(may_repeat || std::ranges::count(args, args.back()) == 1, name, " is named twice");
      }
    });
    return args;
  }

  Entry& entry_;
  core::OpDefinition& op_;
  Report& report_;
};

}  // namespace

Location Entry::locate(std::string_view key) const {
  const auto found = std::ranges::find(properties, key, &Property::key);
  return found != properties.end() ? found->where : where;
}

std::string_view op_name(const Field& yaml) {
  const Field* name = yaml.find("op") != nullptr ? yaml.find("op") : yaml.find("backward_op");
  return name != nullptr ? name->value : std::string_view();
}

Entry read_entry(const Field& yaml, const Library& library, Report& report) {
  yaml.require_no_problems();
  Entry entry{define(yaml, library.name_space), yaml.where};
  EntryReader(entry, report).read(yaml);
  entry.has_api =
      read_flag(yaml.find("support_dygraph_mode"), !library.is_fused) && yaml.find("op") != nullptr;
  return entry;
}

}  // namespace opdock::gen
