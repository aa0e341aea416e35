#include "hosts/engines/torch/native/declaration.h"

#include <algorithm>
#include <boost/algorithm/string/join.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <boost/hash2/sha2.hpp>
#include <charconv>
#include <cmath>
#include <sstream>

namespace opdock::torch {
namespace {

using Fields = Span<const OpdockArgInfo* const>;

bool has(const OpdockArgInfo* field, uint32_t flags) { return (field->flags & flags) != 0; }

bool any_has(Fields fields, uint32_t flags) {
  return std::ranges::any_of(fields, [&](const auto* field) { return has(field, flags); });
}

const OpdockOp* find_op(OpdockRuntime* runtime, const char* name) {
  const OpdockOp* op = nullptr;
  check(opdock_runtime_find(runtime, name, &op));
  return op;
}

bool is_pure_view(const OpdockOpInfo& op) {
  const auto is_view = [](const auto* output) { return has(output, OPDOCK_ARG_VIEW); };
  return op.kernel_count == 0 && *op.invoke == '\0' && op.output_count > 0 &&
         std::all_of(op.outputs, op.outputs + op.output_count, is_view);
}

std::string_view brackets_of(const OpdockArgInfo* field) {
  return std::string_view(field->type_name).ends_with("[]") ? "[]" : "";
}

// The type of an argument, or of its items.
struct ItemType {
  std::string_view name;  // torch's
  uint32_t value;         // OPDOCK_VALUE_*
};

ItemType item_type_of(const OpdockArgInfo* arg) {
  constexpr ItemType integer{"SymInt", OPDOCK_VALUE_INT};
  constexpr ItemType real{"float", OPDOCK_VALUE_FLOAT};
  constexpr ItemType scalar{"Scalar", OPDOCK_VALUE_SCALAR};
  constexpr std::pair<std::string_view, ItemType> types[] = {
      {"Tensor", {"Tensor", OPDOCK_VALUE_TENSOR}},
      {"bool", {"bool", OPDOCK_VALUE_BOOL}},
      {"int", integer},
      {"int64_t", integer},
      {"Scalar(int)", integer},
      {"Scalar(int64_t)", integer},
      {"float", real},
      {"double", real},
      {"Scalar", scalar},
      {"Scalar(float)", scalar},
      {"Scalar(double)", scalar},
      // `int[1]` also takes one integer, which `SymInt[1]` would refuse.
      {"IntArray", {"int[1]", OPDOCK_VALUE_INT}},
      {"str", {"str", OPDOCK_VALUE_STRING}},
      {"DataType", {"ScalarType", OPDOCK_VALUE_DTYPE}},
      {"Place", {"Device", OPDOCK_VALUE_DEVICE}}};
  std::string_view name = arg->type_name;
  name.remove_suffix(brackets_of(arg).size());
  for (const auto& [ours, theirs] : types) {
    if (ours == name) return theirs;
  }
  fail(ErrorCode::unimplemented, arg->name, ": PyTorch has no type for ", arg->type_name);
}

bool is_list(const OpdockArgInfo* arg) {
  return !brackets_of(arg).empty() || arg->type == OPDOCK_VALUE_INTS;
}

const char* bool_literal(bool flag) { return flag ? "True" : "False"; }

// As Python spells a float: 2.0, 0.0001, 1e-05. It is empty unless the number is finite.
std::string float_literal(double number) {
  if (!std::isfinite(number)) return {};
  const double size = std::abs(number);
  const bool is_fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  const auto format = is_fixed ? std::chars_format::fixed : std::chars_format::scientific;
  char digits[32];
  std::string literal(digits, std::to_chars(digits, std::end(digits), number, format).ptr);
  return is_fixed && literal.find('.') == std::string::npos ? literal + ".0" : literal;
}

// A value in the grammar of torch's schemas, or nothing if that can't say it.
std::string literal_of(const OpdockValue& value, uint32_t item_type) {
  const auto list = [&](const auto& items) -> std::string {
    if (item_type == OPDOCK_VALUE_STRING || item_type == OPDOCK_VALUE_SCALAR) return {};
    std::vector<std::string> literals;
    for (size_t i = 0; i < items.size; ++i) {
      if (literals.emplace_back(literal_of(Value(items.data[i]), item_type)).empty()) return {};
    }
    return text('[', boost::join(literals, ", "), ']');
  };
  const auto& as = value.as;
  switch (value.type) {
    case OPDOCK_VALUE_BOOL:
      return bool_literal(as.integer != 0);
    case OPDOCK_VALUE_INT:
      return item_type == OPDOCK_VALUE_FLOAT ? float_literal(as.integer) : text(as.integer);
    case OPDOCK_VALUE_FLOAT:
      return float_literal(as.real);
    case OPDOCK_VALUE_STRING: {
      const std::string_view string(as.string.data, as.string.size);
      const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
      return std::ranges::all_of(string, is_plain) ? text('"', string, '"') : "";
    }
    case OPDOCK_VALUE_DEVICE: {
      const Device device(as.device);
      return device && !device.is_cpu() ? text('"', device, '"') : "";
    }
    case OPDOCK_VALUE_INTS:
      return list(as.ints);
    case OPDOCK_VALUE_FLOATS:
      return list(as.floats);
    case OPDOCK_VALUE_LIST:
      return list(as.list);
    default:
      return {};
  }
}

std::string default_of(const OpdockArgInfo* arg) {
  return literal_of(arg->default_value, item_type_of(arg).value);
}

template <class Range, class Format>
std::string list_of(const Range& items, const Format& format) {
  std::vector<std::string> texts;
  std::ranges::transform(items, std::back_inserter(texts), format);
  return text('[', boost::join(texts, ", "), ']');
}

}  // namespace

Declaration::Declaration(OpdockRuntime* runtime, const std::string& name)
    : runtime_(runtime),
      op_(find_op(runtime, name.c_str())),
      info_(Op(op_).describe()),
      args_(info_->args, info_->arg_count),
      outputs_(info_->outputs, info_->output_count) {
  const size_t dot = name.rfind('.');
  name_space_ = dot == std::string::npos ? "opdock" : name.substr(0, dot);
  if (any_has(outputs_, OPDOCK_ARG_INPLACE)) {
    forms_ = {Form::aliasing, Form::writing, Form::copying};
  } else if (is_pure_view(*info_)) {
    forms_ = {Form::aliasing};
    is_reshape_ = info_->backward != nullptr &&
                  is_pure_view(*Op(find_op(runtime, info_->backward)).describe());
  } else {
    forms_ = {Form::plain};
    const bool is_several = outputs_.size() > 1 || any_has(outputs_, OPDOCK_ARG_LIST);
    const bool is_backward = (info_->flags & OPDOCK_OP_BACKWARD) != 0;
    if (any_has(outputs_, OPDOCK_ARG_INTERMEDIATE) || (is_several && is_backward)) {
      forms_.push_back(Form::masked);
    }
  }
}

bool Declaration::is_repeatable() const {
  return !is_effectful() || info_->plugin == std::string_view("collective");
}

std::vector<std::pair<std::string, std::string>> Declaration::autocast() const {
  std::string property;
  for (const OpdockProperty& given :
       Span<const OpdockProperty>(info_->properties, info_->property_count)) {
    if (given.key == std::string_view("autocast")) property = given.value;
  }
  std::erase_if(property, [](unsigned char c) { return std::isspace(c) != 0; });
  std::vector<std::pair<std::string, std::string>> policies;
  std::istringstream entries(property);
  for (std::string entry; std::getline(entries, entry, ',');) {
    if (entry.empty()) continue;
    const size_t colon = entry.find(':');
    if (colon == std::string::npos) return {{"cpu", entry}, {"cuda", entry}};
    policies.emplace_back(entry.substr(0, colon), entry.substr(colon + 1));
  }
  return policies;
}

std::string Declaration::name(Form form, const std::string& digest, Caller caller) const {
  constexpr std::array endings{"", "", "__masked", "__writing", "__copying"};
  const std::string_view full = info_->name;
  return text(full.substr(full.rfind('.') + 1), digest.empty() ? "" : "__", digest,
              endings.at(static_cast<size_t>(form)), caller == Caller::package ? "__packaged" : "");
}

bool Declaration::has_twin(Form form) const {
  const auto needs_twin = [](const auto* arg) {
    return arg->type == OPDOCK_VALUE_DTYPE || is_list(arg);
  };
  return form != Form::aliasing && std::ranges::any_of(args_, needs_twin);
}

bool Declaration::is_written(size_t arg) const {
  return std::ranges::any_of(outputs_, [&](const auto* output) {
    return has(output, OPDOCK_ARG_INPLACE) && std::cmp_equal(output->alias, arg);
  });
}

bool Declaration::is_mutable(Form form) const {
  return form != Form::copying && any_has(outputs_, OPDOCK_ARG_INPLACE);
}

bool Declaration::is_conservative(Form form) const {
  return is_effectful() && form != Form::aliasing && form != Form::writing;
}

bool Declaration::is_optional(size_t index) const {
  const OpdockArgInfo* arg = args_[index];
  if (arg->type == OPDOCK_VALUE_TENSOR) return has(arg, OPDOCK_ARG_OPTIONAL);
  return arg->type == OPDOCK_VALUE_DTYPE || arg->type == OPDOCK_VALUE_DEVICE ||
         (arg->default_value.type != OPDOCK_VALUE_NONE && default_of(arg).empty());
}

std::vector<size_t> Declaration::returned(Form form) const {
  uint32_t left_out = form == Form::writing ? OPDOCK_ARG_INPLACE : OPDOCK_ARG_INTERMEDIATE;
  if (form == Form::masked || form == Form::copying) left_out = 0;
  std::vector<size_t> indices;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!has(outputs_[i], left_out)) indices.push_back(i);
  }
  return indices;
}

std::string Declaration::alias_mark(Form form, int32_t arg) const {
  if (arg < 0) return {};
  if (is_mutable(form)) return is_written(arg) ? text("(a", arg, "!)") : "";
  const bool is_viewed = std::ranges::count(outputs_, arg, &OpdockArgInfo::alias) > 0;
  return form == Form::aliasing && is_viewed ? text("(a", arg, ')') : "";
}

// As the package's own ops name it, where `out` and Python's reserved words are taken.
std::string Declaration::keyword_of(size_t arg) const {
  constexpr std::string_view taken =
      " out False None True and as assert async await break class continue def del elif else"
      " except finally for from global if import in is lambda nonlocal not or pass raise return"
      " try while with yield ";
  std::string name = args_[arg]->name;
  if (taken.find(text(' ', name, ' ')) == std::string_view::npos) return name;
  while (std::ranges::count(args_, name, &OpdockArgInfo::name) > 0) name += '_';
  return name;
}

std::string Declaration::schema(Form form, Carrier carrier, Caller caller) const {
  std::vector<std::string> parameters(args_.size());
  // There is no default before a parameter without one.
  bool has_default = carrier == Carrier::none && caller == Caller::user &&
                     (form == Form::plain || form == Form::aliasing);
  for (size_t i = args_.size(); i-- > 0;) {
    const OpdockArgInfo* arg = args_[i];
    const ItemType item = item_type_of(arg);
    const bool is_carried = carrier != Carrier::none && item.value == OPDOCK_VALUE_SCALAR;
    const bool takes_none = is_optional(i) || (caller == Caller::package && is_list(arg));
    std::string type = text(is_carried ? "Tensor" : item.name, alias_mark(form, i),
                            brackets_of(arg), takes_none ? "?" : "");
    if (is_carried && carrier == Carrier::libtorch) type = "bool";
    if (item.value == OPDOCK_VALUE_DTYPE && caller == Caller::package) type = "str?";
    parameters[i] = text(type, ' ', keyword_of(i));
    has_default &= arg->default_value.type != OPDOCK_VALUE_NONE || has(arg, OPDOCK_ARG_OPTIONAL);
    if (!has_default) continue;
    const std::string literal = default_of(arg);
    parameters[i] += text('=', literal.empty() ? "None" : literal);
  }
  for (const OpdockArgInfo* output : form == Form::masked ? outputs_ : Fields()) {
    parameters.push_back(text("bool", brackets_of(output), ' ', output->name, "__wanted"));
  }
  std::vector<std::string> results;
  for (const size_t i : returned(form)) {
    const OpdockArgInfo* output = outputs_[i];
    results.push_back(text("Tensor", alias_mark(form, output->alias), brackets_of(output)));
  }
  return text('(', boost::join(parameters, ", "), ") -> (", boost::join(results, ", "), ')');
}

Signature Declaration::layout(Form form, Carrier carrier, Caller caller) const {
  using Role = Signature::Role;
  Signature signature{.runtime = runtime_, .name = info_->name, .copies = form == Form::copying};
  for (size_t i = 0; i < args_.size(); ++i) {
    Signature::Arg arg{args_[i]->name, item_type_of(args_[i]).value, is_list(args_[i]),
                       is_optional(i), is_written(i)};
    if (caller == Caller::package && arg.is_list) {
      arg.is_optional = true;
      arg.is_empty_if_none = !has(args_[i], OPDOCK_ARG_OPTIONAL);
    }
    if (arg.type == OPDOCK_VALUE_SCALAR && carrier == Carrier::libtorch) {
      arg.is_list = arg.is_optional = false;
    } else if (arg.type == OPDOCK_VALUE_SCALAR) {
      arg.type = OPDOCK_VALUE_TENSOR;
    }
    if (arg.type == OPDOCK_VALUE_DTYPE && caller == Caller::package) {
      arg.type = OPDOCK_VALUE_STRING;
      arg.is_dtype_name = true;
    }
    signature.args.push_back(arg);
  }
  for (const OpdockArgInfo* output : outputs_) {
    const bool is_alias = form == Form::aliasing && is_pure_view(*info_);
    signature.outputs.push_back({output->name,
                                 form == Form::writing ? Role::in_place : Role::skipped,
                                 has(output, OPDOCK_ARG_LIST),
                                 is_alias || has(output, OPDOCK_ARG_INPLACE) ? output->alias : -1});
    if (form == Form::masked) {
      signature.masks.push_back({output->name, OPDOCK_VALUE_BOOL, has(output, OPDOCK_ARG_LIST)});
    }
  }
  for (const size_t i : returned(form)) {
    signature.outputs[i].role = form == Form::masked ? Role::masked : Role::returned;
  }
  return signature;
}

// The digest fixes this text, which is in Python's notation and spells every integer "int".
std::string Declaration::contract() const {
  const auto describe_arg = [](const Signature::Arg& arg) {
    return text("('", arg.name, "', ", arg.type, ", ", bool_literal(arg.is_list), ", ",
                bool_literal(arg.is_optional), ", ", bool_literal(arg.is_written), ')');
  };
  const auto describe_output = [](const Signature::Output& output) {
    return text("('", output.name, "', ", static_cast<int>(output.role), ", ",
                bool_literal(output.is_list), ')');
  };
  const auto describe_form = [&](Form form) {
    std::string whole = name(form, "") + schema(form, Carrier::none);
    boost::replace_all(whole, "SymInt", "int");
    boost::replace_all(whole, "'", "\\'");
    const Signature stack = layout(form, Carrier::python);
    return text("('", whole, "', (", list_of(stack.args, describe_arg), ", ",
                list_of(stack.masks, describe_arg), ", ", list_of(stack.outputs, describe_output),
                "))");
  };
  return text(list_of(forms_, describe_form), ", (",
              info_->flags & (OPDOCK_OP_EFFECTFUL | OPDOCK_OP_BACKWARD), ", ",
              bool_literal(is_repeatable()), ", ", bool_literal(is_reshape_), ')');
}

std::string Declaration::digest() const {
  std::string all = '(' + contract();
  for (const auto& [device, policy] : autocast()) all += text(", ('", device, "', '", policy, "')");
  all += ')';
  boost::hash2::sha2_256 hash;
  hash.update(all.data(), all.size());
  return to_string(hash.result()).substr(0, 8);
}

}  // namespace opdock::torch
