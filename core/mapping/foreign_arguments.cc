#include "core/mapping/foreign_arguments.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/schema/unknown_value.h"
#include "core/tensor/own_layout.h"

namespace opdock::core {
namespace {

struct VariableMeta : OpdockMetaTensor {
  OpdockVariable* variable;
};

bool is_meta(const OpdockValue& value) { return value.type == OPDOCK_VALUE_META; }

}  // namespace

ForeignArguments::ForeignArguments(const OpDefinition& op, const OpdockKernelSignature& signature,
                                   const ForeignOp& foreign, uint32_t tensor_type, Arena& arena)
    : foreign_(foreign),
      is_call_(tensor_type == OPDOCK_VALUE_TENSOR),
      arena_(arena),
      values_(arena.make_array<OpdockValue>(op.args.size())) {
  require(signature.inputs.size <= op.tensor_arg_count &&
              signature.attributes.size <= op.args.size() - op.tensor_arg_count &&
              signature.outputs.size <= op.outputs.size(),
          "the signature has more inputs, attributes or outputs than ",
          format_schema(op.name, op.schema));
  size_t inputs = 0;
  size_t attributes = 0;
  for (size_t i = 0; i < values_.size(); ++i) {
    const Argument& arg = op.schema.args[i];
    const bool is_input = arg.type->is_tensor();
    const OpdockArgumentSources sources = is_input ? signature.inputs : signature.attributes;
    const size_t index = is_input ? inputs++ : attributes++;
    if (index >= sources.size) continue;
    const OpdockArgumentSource& source = sources.data[index];
    const auto subject = [&] {
      return text(source.name != nullptr ? describe(source) + ", the " : "the ", arg.name, " of ",
                  op.name);
    };
    with_subject(subject, [&] {
      values_[i] = is_input ? input(arg, source) : attribute(arg, source);
      require(values_[i].type != OPDOCK_VALUE_NONE || op.args[i].is_optional || arg.has_default(),
              "it is missing");
    });
  }
}

OpdockVariable* ForeignArguments::variable_of(const OpdockMetaTensor& meta) {
  return static_cast<const VariableMeta&>(meta).variable;
}

OpdockValue ForeignArguments::input(const Argument& arg, const OpdockArgumentSource& source) {
  const std::span<OpdockVariable*> variables = foreign_.inputs(source, arena_);
  if (variables.empty() || (variables.size() == 1 && variables[0] == nullptr)) return {};
  if (arg.type->is_list) return list(variables, is_call_);
  require(variables.size() == 1, "it has ", variables.size(),
          " variables, but must have one; a mapping picks one as in {\"input\", 0}");
  return tensor(variables[0], is_call_);
}

OpdockValue ForeignArguments::attribute(const Argument& arg, const OpdockArgumentSource& source) {
  OpdockValue value = source.constant;
  if (source.name != nullptr) check(foreign_.attribute(foreign_.user, source.name, &value));
  if (value.type != OPDOCK_VALUE_NONE) {
    require(std::ranges::none_of(items(value), is_meta) || !is_call_,
            "its value was left unknown at compile time; map the op again at run time");
    return {value.type, 0, value.as};
  }
  const std::span<OpdockVariable*> variables = foreign_.inputs(source, arena_);
  if (variables.empty() || (variables.size() == 1 && variables[0] == nullptr)) return {};
  value = list(variables, true);
  // All that is known of an array of unknown size is its dtype.
  if (is_unknown(value)) items(value)[0].as.meta->rank = OPDOCK_RANK_UNKNOWN;
  return items(value).size() == 1 && !arg.type->is_list ? items(value)[0] : value;
}

// The variables of a slot, or the items of the one array that it holds.
OpdockValue ForeignArguments::list(std::span<OpdockVariable*> variables, bool wants_value) {
  OpdockVariable* const array = variables[0];
  const int64_t size =
      variables.size() == 1 ? foreign_.array_size(foreign_.user, array) : int64_t{OPDOCK_NOT_ARRAY};
  if (size == OPDOCK_ARRAY_UNKNOWN) {
    require(!is_call_, "the size of its array is not known");
    OpdockValue open = list_value(arena_.make_array<OpdockValue>(1));
    open.flags = unknown_flag;
    items(open)[0] = describe_variable(array);
    return open;
  }
  if (size >= 0) {
    require(size <= OPDOCK_MAX_LIST_SIZE, "its array has ", size, " items, but the limit is ",
            OPDOCK_MAX_LIST_SIZE);
    variables = arena_.make_array<OpdockVariable*>(size);
    for (size_t i = 0; i < variables.size(); ++i) {
      variables[i] = foreign_.array_item(foreign_.user, array, i);
    }
  }
  const Values values = arena_.make_array<OpdockValue>(variables.size());
  for (size_t i = 0; i < values.size(); ++i) {
    require(variables[i] != nullptr, "item ", i, " is left empty");
    values[i] = tensor(variables[i], wants_value);
  }
  return list_value(values);
}

OpdockValue ForeignArguments::tensor(OpdockVariable* variable, bool wants_value) {
  require(foreign_.array_size(foreign_.user, variable) == OPDOCK_NOT_ARRAY,
          "it holds a tensor array, where a tensor is needed");
  const OpdockTensor* held = nullptr;
  if (wants_value) check(foreign_.get_tensor(foreign_.user, variable, &held));
  if (held != nullptr) return tensor_value(in_own_layout(held, arena_));
  require(!is_call_, "its variable has no value");
  return describe_variable(variable);
}

OpdockValue ForeignArguments::describe_variable(OpdockVariable* variable) {
  auto& meta = arena_.make<VariableMeta>(OpdockMetaTensor{.struct_size = sizeof(OpdockMetaTensor),
                                                          .rank = OPDOCK_RANK_UNKNOWN,
                                                          .sequences = OPDOCK_DIM_UNKNOWN},
                                         variable);
  check(foreign_.describe(foreign_.user, variable, &meta));
  require(static_cast<bool>(DType(meta.dtype)), "its variable has no dtype yet");
  OpdockValue value{OPDOCK_VALUE_META};
  value.as.meta = &meta;
  return value;
}

std::string describe(const OpdockArgumentSource& source) {
  return source.item == OPDOCK_WHOLE_SLOT ? source.name : text(source.name, '[', source.item, ']');
}

}  // namespace opdock::core
