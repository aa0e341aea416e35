#include "hosts/cli/op_json.h"

#include <boost/json/serialize.hpp>

#include "hosts/command/runtime/json.h"
#include "hosts/command/runtime/op_info.h"

namespace opdock::cli {
namespace {

namespace json = boost::json;

json::value string_or_null(const char* bytes) {
  return bytes != nullptr && *bytes != '\0' ? string_json(bytes) : nullptr;
}

json::object tensor_or_attribute_json(const OpdockArgInfo& arg) {
  return {{"name", string_json(arg.name)},
          {"type", string_json(arg.type_name)},
          {"optional", has_flag(arg, OPDOCK_ARG_OPTIONAL)}};
}

json::object arg_json(const OpdockArgInfo* arg) {
  json::object object = tensor_or_attribute_json(*arg);
  if (arg->default_value.type != OPDOCK_VALUE_NONE) {
    // A number that JSON lacks is the string that `opdock run` reads.
    object["default"] = attribute_json(arg->default_value, string_json);
  }
  return object;
}

json::object output_json(const OpdockOpInfo& op, const OpdockArgInfo& output) {
  const auto alias_if = [&](uint32_t flag) {
    return string_or_null(has_flag(output, flag) ? op.args[output.alias]->name : nullptr);
  };
  json::object object = tensor_or_attribute_json(output);
  object["intermediate"] = has_flag(output, OPDOCK_ARG_INTERMEDIATE);
  object["inplace"] = alias_if(OPDOCK_ARG_INPLACE);
  object["view"] = alias_if(OPDOCK_ARG_VIEW);
  return object;
}

json::object kernel_json(const OpdockKernelInfo* kernel) {
  return {{"key", string_json(kernel->key)},
          {"label", string_or_null(kernel->label)},
          {"priority", kernel->priority},
          {"plugin", string_json(kernel->plugin)},
          {"file", string_json(kernel->file)},
          {"has_predicate", (kernel->flags & OPDOCK_KERNEL_HAS_PREDICATE) != 0},
          {"needs_cpu", string_or_null(kernel->needs_cpu)},
          {"missing_cpu", string_or_null(kernel->missing_cpu)}};
}

}  // namespace

std::string to_json(const OpdockOpInfo& op) {
  const auto output = [&](const OpdockArgInfo* info) { return output_json(op, *info); };
  return json::serialize(json::object{
      {"name", string_json(op.name)},
      {"schema", string_json(op.schema)},
      {"doc", string_json(op.doc)},
      {"plugin", string_json(op.plugin)},
      {"plugin_version", string_json(op.plugin_version)},
      {"file", string_json(op.file)},
      {"rule", string_or_null(op.rule)},
      {"invoke", string_or_null(op.invoke)},
      {"backward", string_or_null(op.backward)},
      {"is_backward", (op.flags & OPDOCK_OP_BACKWARD) != 0},
      {"effectful", (op.flags & OPDOCK_OP_EFFECTFUL) != 0},
      {"args", array_json(args_of(op), arg_json)},
      {"outputs", array_json(outputs_of(op), output)},
      {"kernels", array_json(kernels_of(op), kernel_json)},
  });
}

}  // namespace opdock::cli
