#include "core/schema/op_definition.h"

#include <algorithm>

#include "core/base/error.h"

namespace opdock::core {
namespace {

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// "m k, k n -> m n" for "mk,kn->mn".
std::string with_spaces(std::string_view rule) {
  std::string spaced;
  for (const char c : rule.substr(0, rule.find(';'))) {
    if (c == ' ') continue;
    const char last = spaced.empty() ? ' ' : spaced.back();
    const bool ends_term = is_letter(last) || (last == '.' && c != '.');
    if (last == ',' || last == '>' || c == '-' || (ends_term && c != ',' && c != ']'))
      spaced += ' ';
    spaced += c;
  }
  return spaced;
}

// Refuses a rule in einsum's spelling, whose "mk" would be one factor. The sign is an output factor
// that no input has, made of the inputs' letters. An infer function may rightly size such a factor,
// as in "na, nb -> nab". Then the rule must also drop a letter that two inputs share, as a matrix
// product does.
void refuse_unspaced_factors(const Rule& rule, bool may_be_inferred) {
  std::string letters;
  std::string shared;
  for (const Factor& factor : rule.factors.subspan(1)) {
    if (!std::ranges::all_of(factor.name, is_letter)) return;
    if (!factor.is_in_input) continue;
    for (const char c : factor.name) {
      if (letters.find(c) != std::string::npos) shared += c;
    }
    letters += factor.name;
  }
  for (const std::span<const Slot> slots : {rule.inputs, rule.outputs}) {
    for (const Slot& slot : slots) {
      for (const Operand& operand : slot.operands) {
        if (operand.fixed_rank() > 1) return;
      }
    }
  }
  for (const Factor& factor : rule.factors.subspan(1)) {
    const std::string_view name = factor.name;
    if (factor.is_in_input || factor.is_found) continue;
    if (name.find_first_not_of(letters) != std::string_view::npos) continue;
    const bool is_product = name.size() > 1 && shared.find_first_not_of(name) != std::string::npos;
    require(may_be_inferred && !is_product, "the rule has ", name,
            " in an output but in no input, as a whole word is one factor; factors need spaces: \"",
            with_spaces(rule.text), '"');
  }
}

}  // namespace

OpDefinition define_op(std::string_view name_space, std::string_view schema) {
  OpDefinition op{.schema = parse_schema(schema)};
  op.name = name_space.empty() ? op.schema.name : text(name_space, '.', op.schema.name);

  for (const Argument& arg : op.schema.args) {
    const bool is_tensor = arg.type->is_tensor();
    op.args.push_back({.slot = is_tensor ? static_cast<int>(op.tensor_arg_count++) : no_index});
  }
  for (const Output& output : op.schema.outputs) {
    require(!output.is_list || output.size, "the list output ", output.name,
            " needs a size, as in Tensor[](", output.name, "){x.size()}");
    OutputTraits& traits = op.outputs.emplace_back();
    const std::string_view name = output.name;
    if (!name.ends_with("_grad")) continue;
    const int arg = find_by_name(op.schema.args, name.substr(0, name.rfind('_')));
    if (arg == no_index) continue;
    const Type& type = *op.schema.args[arg].type;
    if (type.is_tensor() && type.is_list == output.is_list) traits.gradient_of = arg;
  }
  return op;
}

void check_shapes_are_defined(const OpDefinition& op) {
  if (op.has_rule_function || op.derivation || !op.invoke.empty()) return;
  if (op.rule != nullptr) refuse_unspaced_factors(*op.rule, op.has_infer_function);
  if (op.has_infer_function) return;
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    const std::string& name = op.schema.outputs[i].name;
    if (op.outputs[i].gradient_of != no_index || op.outputs[i].inplace_arg != no_index) continue;
    require(op.rule != nullptr, "nothing gives the shape of ", name,
            "; add a rule, such as \"... -> ...\", or an infer function");
  }
  if (op.rule == nullptr) return;
  const auto require_given = [&](const Term& term) {
    if (term.kind != Term::Kind::factor && term.kind != Term::Kind::ellipsis) return;
    const Factor& factor = op.rule->factors[term.factor];
    require(factor.is_in_input || factor.is_found, "the rule has ", factor.name,
            " in an output but in no input; write ?", factor.name,
            " if the kernel finds it, or add an infer function, and write _ for each size that it "
            "sets");
  };
  for (const Slot& slot : op.rule->outputs) {
    for (const Operand& operand : slot.operands) {
      for (const Term& term : operand.terms) {
        require_given(term);
        std::ranges::for_each(term.parts, require_given);
      }
    }
  }
}

std::optional<OpDefinition> inplace_variant(const OpDefinition& op) {
  const bool has_pair = std::ranges::any_of(
      op.outputs, [](const OutputTraits& output) { return output.inplace_arg != no_index; });
  if (!has_pair || op.is_inplace) return std::nullopt;
  OpDefinition variant = op;
  variant.name += '_';
  variant.schema.name += '_';
  variant.is_inplace = true;
  // The backward op may need the input that this one overwrites.
  variant.gradient.reset();
  for (OutputTraits& output : variant.outputs) {
    if (output.inplace_arg != no_index) output.view_arg = no_index;
  }
  return variant;
}

bool extends(const OpDefinition& after, const OpDefinition& before) {
  if (after.args.size() < before.args.size() || after.outputs.size() != before.outputs.size() ||
      after.is_inplace != before.is_inplace || after.is_effectful != before.is_effectful) {
    return false;
  }
  for (size_t i = 0; i < after.args.size(); ++i) {
    const Argument& arg = after.schema.args[i];
    const bool is_kept = i < before.args.size() ? arg.name == before.schema.args[i].name &&
                                                      arg.type == before.schema.args[i].type
                                                : arg.has_default();
    if (!is_kept) return false;
  }
  for (size_t i = 0; i < after.outputs.size(); ++i) {
    const auto form = [i](const OpDefinition& op) {
      const OutputTraits& traits = op.outputs[i];
      return std::tuple(std::string_view(op.schema.outputs[i].name), op.schema.outputs[i].is_list,
                        traits.is_intermediate, traits.view_arg,
                        op.is_inplace ? traits.inplace_arg : no_index);
    };
    if (form(after) != form(before)) return false;
  }
  return true;
}

}  // namespace opdock::core
