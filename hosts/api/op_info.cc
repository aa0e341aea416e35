// c_api/op_info.h

#include <opdock/c_api.h>

#include <memory>

#include "core/base/cpu_features.h"
#include "core/base/error.h"
#include "core/call/workspace.h"
#include "core/registry/registry.h"

using namespace opdock::core;

namespace {

// Whether the outputs' number, shapes or dtypes may depend on the value of a number attribute.
bool is_read_by_inference(const Op& op, int arg) {
  const OpDefinition& definition = op.definition();
  const std::string& name = definition.schema.args[arg].name;
  const auto sizes_list = [&](const Output& output) {
    return output.size_text.find(name) != std::string::npos;
  };
  if (std::ranges::any_of(definition.schema.outputs, sizes_list)) return true;
  if (!definition.invoke.empty()) {
    if (op.invoked == nullptr || !op.invocation) return true;
    for (int i = 0; i < std::ssize(op.invoked->definition().args); ++i) {
      if (op.invocation->source_of(i) == arg && is_read_by_inference(*op.invoked, i)) return true;
    }
    return false;
  }
  const auto has_function_of = [](const PluginOp& source, int index) {
    return std::ranges::count(source.rule_binding.args, index) > 0 ||
           std::ranges::count(source.infer_binding.args, index) > 0;
  };
  if (has_function_of(*op.source, arg)) return true;
  if (!definition.derivation) return false;
  const Source in_root = definition.derivation->args[arg];
  return in_root.kind == Source::Kind::arg &&
         has_function_of(op.plugin->ops()[definition.derivation->root], in_root.index);
}

// It owns all that it points to, and so outlives any reload.
class Description : public OpdockOpInfo {
 public:
  explicit Description(const Op& op) : OpdockOpInfo{sizeof(OpdockOpInfo)}, op_(op.definition()) {
    flags = flag_if(op_.is_effectful, OPDOCK_OP_EFFECTFUL) |
            flag_if(op_.is_backward, OPDOCK_OP_BACKWARD);
    name = keep(op_.name);
    schema = keep(format_schema(op_.name, op_.schema));
    doc = keep(op_.doc);
    rule = keep(op_.rule ? op_.rule->text : "");
    invoke = keep(op_.invoke);
    plugin = keep(op.plugin->manifest().name);
    plugin_version = keep(op.plugin->manifest().version);
    plugin_digest = keep(op.plugin->digest());
    file = keep(op.plugin->file());
    add_to_serial(&op);
    if (op_.gradient) add_to_serial(op.snapshot->find(backward_name(op)));

    arg_count = op_.args.size();
    args = pointers(arg_count, [&](size_t i) { return describe_arg(op, i); });
    output_count = op_.outputs.size();
    outputs = pointers(output_count, [&](size_t i) { return describe_output(i); });
    kernel_count = op.kernels.size();
    kernels = pointers(kernel_count, [&](size_t i) { return describe_kernel(op.kernels[i]); });
    if (op_.gradient) describe_gradient(*op_.gradient, backward_name(op));
    describe_properties(op.plugin->manifest().ops[op.source->index]);
  }

 private:
  const char* keep(std::string_view text) { return arena_.copy(text).data(); }

  static const std::string& backward_name(const Op& op) {
    return op.plugin->ops()[op.definition().gradient->op].definition.name;
  }

  void add_to_serial(const Op* op) {
    for (; op != nullptr; op = op->invoked) {
      plugin_serial = plugin_serial * 0x9e3779b97f4a7c15 + op->plugin->serial();
    }
  }

  template <class Describe, class Info = std::invoke_result_t<Describe, size_t>>
  const Info* const* pointers(size_t count, const Describe& describe) {
    const std::span<const Info*> all = arena_.make_array<const Info*>(count);
    for (size_t i = 0; i < count; ++i) all[i] = &arena_.make<Info>(describe(i));
    return all.data();
  }

  OpdockArgInfo describe_arg(const Op& op, size_t index) {
    const Argument& arg = op_.schema.args[index];
    const ArgTraits& traits = op_.args[index];
    const uint32_t type = arg.type->value;
    const bool is_numeric = type == OPDOCK_VALUE_BOOL || type == OPDOCK_VALUE_INT ||
                            type == OPDOCK_VALUE_FLOAT || type == OPDOCK_VALUE_SCALAR ||
                            type == OPDOCK_VALUE_INTS || type == OPDOCK_VALUE_FLOATS;
    const bool is_kernel_only = is_numeric && !is_read_by_inference(op, static_cast<int>(index));
    return {.struct_size = sizeof(OpdockArgInfo),
            .type = type,
            .flags = flag_if(arg.type->is_list, OPDOCK_ARG_LIST) |
                     flag_if(traits.is_optional, OPDOCK_ARG_OPTIONAL) |
                     flag_if(arg.type->takes_tensor, OPDOCK_ARG_TAKES_TENSOR) |
                     flag_if(!traits.needs_data, OPDOCK_ARG_NO_DATA) |
                     flag_if(traits.has_zero_gradient, OPDOCK_ARG_ZERO_GRADIENT) |
                     flag_if(is_kernel_only, OPDOCK_ARG_KERNEL_ONLY),
            .alias = no_index,
            .name = keep(arg.name),
            .type_name = keep(arg.type->name),
            .default_value = copy_value(arg.default_value, arena_)};
  }

  OpdockArgInfo describe_output(size_t index) {
    const Output& output = op_.schema.outputs[index];
    const OutputTraits& traits = op_.outputs[index];
    const bool is_inplace =
        op_.is_inplace && traits.inplace_arg != no_index && traits.view_arg == no_index;
    const bool is_view = traits.view_arg != no_index;
    return {.struct_size = sizeof(OpdockArgInfo),
            .type = OPDOCK_VALUE_TENSOR,
            .flags = flag_if(output.is_list, OPDOCK_ARG_LIST) |
                     flag_if(traits.is_optional, OPDOCK_ARG_OPTIONAL) |
                     flag_if(traits.is_intermediate, OPDOCK_ARG_INTERMEDIATE) |
                     flag_if(is_inplace, OPDOCK_ARG_INPLACE) | flag_if(is_view, OPDOCK_ARG_VIEW),
            .alias = is_inplace ? traits.inplace_arg : traits.view_arg,
            .name = keep(output.name),
            .type_name = output.is_list ? "Tensor[]" : "Tensor"};
  }

  OpdockKernelInfo describe_kernel(const Kernel& kernel) {
    return {.struct_size = sizeof(OpdockKernelInfo),
            .device_type = kernel.manifest().device_type,
            .priority =
                static_cast<int32_t>(std::clamp<int64_t>(kernel.priority, INT32_MIN, INT32_MAX)),
            .key = keep(kernel_key(kernel.manifest())),
            .label = keep(kernel.manifest().label),
            .plugin = keep(kernel.plugin->manifest().name),
            .file = keep(kernel.plugin->file()),
            .signature = describe_signature(kernel.manifest().signature),
            .needs_cpu = keep(
                format_cpu_features(parse_cpu_features(kernel.manifest().needs_cpu.value_or("")))),
            .missing_cpu = keep(format_cpu_features(kernel.missing_cpu_features)),
            .flags = flag_if(kernel.predicate.has_value(), OPDOCK_KERNEL_HAS_PREDICATE)};
  }

  const OpdockSignature* describe_signature(const Signature& signature) {
    const auto params = arena_.make_array<OpdockParam>(signature.params.size());
    std::ranges::transform(signature.params, params.begin(), [](const Parameter& param) {
      return OpdockParam{param.type, param.flags, param.dtype, param.kind};
    });
    return &arena_.make<OpdockSignature>(
        OpdockSignature{sizeof(OpdockSignature), sizeof(OpdockParam), params.data(), params.size(),
                        signature.arg_names ? keep(*signature.arg_names) : nullptr});
  }

  void describe_gradient(const Gradient& gradient, std::string_view op_name) {
    static_assert(static_cast<int>(Source::Kind::output_grad) == OPDOCK_SOURCE_OUTPUT_GRAD);
    backward = keep(op_name);
    const std::span<OpdockSource> sources = arena_.make_array<OpdockSource>(gradient.args.size());
    std::ranges::transform(gradient.args, sources.begin(), [](Source source) {
      return OpdockSource{static_cast<int32_t>(source.kind), source.index};
    });
    backward_args = sources.data();
    backward_arg_count = sources.size();
    backward_outputs = arena_.copy(gradient.outputs.data(), gradient.outputs.size()).data();
    backward_output_count = gradient.outputs.size();
  }

  void describe_properties(const OpManifest& manifest) {
    const auto all = arena_.make_array<OpdockProperty>(manifest.properties.size());
    std::ranges::transform(manifest.properties, all.begin(), [&](const auto& property) {
      return OpdockProperty{keep(property.first), keep(property.second)};
    });
    properties = all.data();
    property_count = all.size();
  }

  const OpDefinition& op_;  // only while it is being made
  Arena arena_{4096};
};

}  // namespace

OpdockError* opdock_op_describe(const OpdockOp* op, const OpdockOpInfo** info) {
  return catch_errors([&] {
    const EpochGuard guard(Workspace::of_this_thread().reader);
    *info = new Description(resolve(*op));
  });
}

void opdock_op_info_release(const OpdockOpInfo* info) {
  delete static_cast<const Description*>(info);
}
