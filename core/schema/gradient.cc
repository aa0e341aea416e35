#include "core/schema/gradient.h"

#include <unordered_map>

#include "core/error.h"

namespace opdock::core {
namespace {

using Kind = Source::Kind;

// "x" for "x_grad", and nothing for other names.
std::string_view differentiated(std::string_view name) {
  return name.ends_with("_grad") ? name.substr(0, name.rfind('_')) : "";
}

// The names under which the backward op knows the forward's arguments and outputs.
const Schema& names_for(const OpDefinition& forward, const OpDefinition& backward) {
  if (!backward.forward) return forward.schema;
  const Schema& renamed = *backward.forward;
  bool fits = renamed.args.size() <= forward.args.size() &&
              renamed.outputs.size() <= forward.outputs.size();
  for (size_t i = 0; fits && i < renamed.args.size(); ++i) {
    fits = renamed.args[i].type->is_tensor() == forward.schema.args[i].type->is_tensor();
  }
  require(fits, "its forward line does not line up with ",
          format_schema(forward.schema.name, forward.schema));
  return renamed;
}

Source find_source(const Argument& arg, const Schema& names) {
  if (const int index = find_by_name(names.args, arg.name); index != no_index) {
    return {Kind::arg, index};
  }
  if (!arg.type->is_tensor()) {
    require(arg.has_default(), "its attribute ", arg.name,
            " is not one of the forward's, and has no default");
    return {};
  }
  if (const int index = find_by_name(names.outputs, arg.name); index != no_index) {
    return {Kind::output, index};
  }
  const int index = find_by_name(names.outputs, differentiated(arg.name));
  require(index != no_index, "its argument ", arg.name,
          " is not an argument or output of the forward, nor OUTPUT_grad");
  return {Kind::output_grad, index};
}

void require_same_form(const Argument& arg, Source source, const Schema& forward) {
  if (source.kind == Kind::none) return;
  const Type* type = source.kind == Kind::arg ? forward.args[source.index].type : nullptr;
  const bool is_list = type != nullptr ? type->is_list : forward.outputs[source.index].is_list;
  require(is_list == arg.type->is_list &&
              (type == nullptr || type->is_tensor()) == arg.type->is_tensor(),
          "its argument ", arg.name, " has the type ", arg.type->name, ", unlike the forward's");
}

// Gives the backward op of ops[index] its derivation, and so on down the chain of derivatives.
void derive_chain(std::span<OpDefinition> ops, int index) {
  while (ops[index].gradient) {
    const OpDefinition& forward = ops[index];
    const Gradient& gradient = *forward.gradient;
    OpDefinition& backward = ops[gradient.op];
    if (backward.rule || backward.has_rule_function || backward.derivation) return;

    const auto in_root = [&](Source source) {
      if (source.kind == Kind::output_grad) source.kind = Kind::output;
      if (!forward.derivation || source.kind == Kind::none) return source;
      return (source.kind == Kind::arg ? forward.derivation->args
                                       : forward.derivation->outputs)[source.index];
    };
    Derivation derivation{forward.derivation ? forward.derivation->root : index};
    for (const Source source : gradient.args) derivation.args.push_back(in_root(source));
    for (const int arg : gradient.outputs) derivation.outputs.push_back(in_root({Kind::arg, arg}));
    backward.derivation = std::move(derivation);
    index = gradient.op;
  }
}

}  // namespace

Gradient bind_gradient(const OpDefinition& forward, const OpDefinition& backward) {
  const Schema& names = names_for(forward, backward);
  Gradient gradient;
  for (const Argument& arg : backward.schema.args) {
    require_same_form(arg, gradient.args.emplace_back(find_source(arg, names)), forward.schema);
  }
  for (const Output& output : backward.schema.outputs) {
    const int index = find_by_name(names.args, differentiated(output.name));
    const Type* type = index != no_index ? forward.schema.args[index].type : nullptr;
    require(type != nullptr && type->is_tensor(), "its output ", output.name,
            " is not NAME_grad for a tensor argument of the forward");
    require(type->is_list == output.is_list, "its output ", output.name, " must be a ", type->name);
    gradient.outputs.push_back(index);
  }
  return gradient;
}

void link_gradients(std::span<OpDefinition> ops) {
  std::unordered_map<std::string_view, int> indices;
  for (const OpDefinition& op : ops) indices.emplace(op.schema.name, &op - ops.data());

  for (OpDefinition& op : ops) {
    if (op.backward_name.empty()) continue;
    try {
      const auto found = indices.find(op.backward_name);
      require(found != indices.end(), "the plugin does not define it");
      op.gradient = bind_gradient(op, ops[found->second]);
      op.gradient->op = found->second;
      ops[found->second].is_backward = true;
    } catch (const Error&) {
      rethrow_about(text(op.name, ": backward op ", op.backward_name));
    }
  }
  for (const OpDefinition& op : ops) {
    const bool is_root = !op.is_backward || op.rule || op.has_rule_function;
    if (is_root) derive_chain(ops, static_cast<int>(&op - ops.data()));
  }
}

}  // namespace opdock::core
