#include "core/registry/output_dtypes.h"

#include <algorithm>

#include "core/base/error.h"

namespace opdock::core {
namespace {

// The data type of every call that a kernel with these parameters serves, or none if that is open.
DType data_type_served(std::span<const Parameter> params, const Binding& binding,
                       const OpDefinition& op) {
  const auto is_source = [&](int arg) {
    if (op.args[arg].is_converted) return true;
    if (op.data_type.empty()) return op.args[arg].slot == 0;
    return op.data_type[0].args == std::vector{arg} && !op.data_type[0].as_complex;
  };
  for (size_t i = 0; i < binding.args.size(); ++i) {
    const int arg = binding.args[i];
    const bool is_present = !op.args[arg].is_optional && !op.schema.args[arg].type->is_list;
    if (is_present && is_source(arg)) return params[i].dtype;
  }
  return {};
}

}  // namespace

bool has_data_type(const OpDefinition& op, size_t output) {
  const OutputTraits& traits = op.outputs[output];
  return !op.has_infer_function && !op.is_backward && !traits.dtype &&
         traits.dtype_arg == no_index && traits.gradient_of == no_index &&
         traits.inplace_arg == no_index && traits.view_arg == no_index;
}

std::string advise_out_dtype(const OpDefinition& op, size_t output, DType written) {
  const std::string& name = op.schema.outputs[output].name;
  return text("if ", name, " is to be ", written, ", declare that with .out_dtype(\"", name, ": ",
              written, "\") or an infer function");
}

std::optional<std::string> find_missing_out_dtype(const KernelManifest& kernel,
                                                  const Binding& binding, const OpDefinition& op) {
  const std::span<const Parameter> params = kernel.signature.params;
  const DType data_type = data_type_served(params, binding, op);
  for (size_t i = 0; data_type && i < op.outputs.size(); ++i) {
    const DType written = params.last(op.outputs.size())[i].dtype;
    // A 16-bit call may pass a Python number to its kernel as float32.
    const bool may_be_number =
        data_type == dtype_of<float>() && written.is_float() && written.bits == 16;
    if (!written || written == data_type || may_be_number || !has_data_type(op, i)) continue;
    return text(op.name, ": the ", kernel_key(kernel), " kernel can't be called, as the op gives ",
                op.schema.outputs[i].name, " the dtype ", data_type, "; ",
                advise_out_dtype(op, i, written));
  }
  return std::nullopt;
}

}  // namespace opdock::core
