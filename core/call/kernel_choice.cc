#include "core/call/kernel_choice.h"

#include <opdock/ext/wide_numbers.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/base/cpu_features.h"
#include "core/base/error.h"
#include "core/call/runtime.h"
#include "core/registry/output_dtypes.h"
#include "core/tensor/meta_tensor.h"

namespace opdock::core {
namespace {

template <class Predicate>
bool all_metas(const OpdockValue& value, const Predicate& predicate) {
  bool holds = true;
  for_each_meta(value, [&](const MetaTensor& meta, size_t) {
    holds = holds && (meta.is_absent() || predicate(meta));
  });
  return holds;
}

bool has_dtype(const Parameter& param, const MetaTensor& meta) {
  return !param.dtype || param.dtype == meta.kernel_dtype();
}

bool takes_args(const Kernel& kernel, const OpDefinition& op, Args args) {
  const std::vector<Parameter>& params = kernel.manifest().signature.params;
  for (size_t i = 0; i < kernel.binding.args.size(); ++i) {
    const OpdockValue& arg = args[kernel.binding.args[i]];
    const bool is_absent =
        arg.type == OPDOCK_VALUE_NONE && op.args[kernel.binding.args[i]].is_optional;
    if (is_absent && !params[i].has(OPDOCK_PARAM_OPTIONAL)) return false;
    const bool fits = all_metas(arg, [&](const MetaTensor& input) {
      return has_dtype(params[i], input) && params[i].kind == input.kind;
    });
    if (!fits) return false;
  }
  return std::ranges::all_of(kernel.binding.unseen, [&](int arg) {
    return equal_attributes(args[arg], op.schema.args[arg].default_value);
  });
}

// With `may_give_rows`, the kernel may write selected rows where nothing has asked for them.
bool writes_outputs(const Kernel& kernel, Args outputs, bool may_give_rows) {
  const auto params = std::span(kernel.manifest().signature.params).last(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const bool fits = all_metas(outputs[i], [&](const MetaTensor& output) {
      return has_dtype(params[i], output) &&
             (params[i].kind == output.kind || (may_give_rows && output.kind == OPDOCK_KIND_DENSE));
    });
    if (!fits) return false;
  }
  return true;
}

// A list stands in a key once, unless its items differ.
void add_to_key(std::vector<Parameter>& key, Args values, uint32_t flags) {
  for (const OpdockValue& value : values) {
    for_each_meta(value, [&](const MetaTensor& meta, size_t item) {
      const Parameter param{OPDOCK_VALUE_TENSOR, flags, meta.kernel_dtype(), meta.kind};
      if (!meta.is_absent() && (item == 0 || key.back() != param)) key.push_back(param);
    });
  }
}

// A predicate has been shown the number as 16-bit, so its kernel can't be given another dtype.
bool takes_wide_number(const Kernel& kernel, size_t arg) {
  if (kernel.predicate) return false;
  const std::vector<int>& taken = kernel.binding.args;
  const auto found = std::ranges::find(taken, static_cast<int>(arg));
  return found != taken.end() &&
         kernel.manifest().signature.params[found - taken.begin()].has(OPDOCK_PARAM_WIDE_NUMBER);
}

// The end of a message, if a kernel takes the arguments but writes an undeclared dtype.
std::string out_dtype_hint(const Op& op, Device device, Args args, Args outputs) {
  const OpDefinition& definition = op.definition();
  for (const Kernel& kernel : op.kernels) {
    if (kernel.manifest().device_type != device.type || !takes_args(kernel, definition, args)) {
      continue;
    }
    const auto params = std::span(kernel.manifest().signature.params).last(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto fits = [&](const MetaTensor& output) { return has_dtype(params[i], output); };
      if (all_metas(outputs[i], fits) || !has_data_type(definition, i)) continue;
      // A DataType attribute may be what has asked for this dtype.
      if (!definition.data_type.empty() && definition.data_type[0].args.size() == 1 &&
          definition.args[definition.data_type[0].args[0]].slot == no_index) {
        return "";
      }
      return "; " + advise_out_dtype(definition, i, params[i].dtype);
    }
  }
  return "";
}

using Metas = std::vector<MetaTensor*>;

// The kernel for the call with `widened` converted to float32. Without one they stay as they were.
const Kernel* try_widening(const Op& op, int32_t device_type, Args args, Args outputs,
                           const Metas& widened, bool may_be_untyped, const KernelFilter& serves) {
  std::vector<DType> before;
  for (MetaTensor* meta : widened) {
    before.push_back(std::exchange(meta->converted_to, dtype_of<float>()));
  }
  const Kernel* kernel = open_kernel(op, device_type, args, outputs, serves);
  const auto is_typed = [](const Parameter& param) { return static_cast<bool>(param.dtype); };
  if (kernel != nullptr &&
      (may_be_untyped || std::ranges::any_of(kernel->manifest().signature.params, is_typed))) {
    return kernel;
  }
  for (size_t i = 0; i < widened.size(); ++i) widened[i]->converted_to = before[i];
  return nullptr;
}

}  // namespace

std::string kernel_name(const Kernel& kernel) {
  const std::string& label = kernel.manifest().label;
  return text(kernel_key(kernel.manifest()), ' ',
              label.empty() ? kernel.plugin->manifest().name : label);
}

std::string explain(const PassedOver& passed) {
  const Kernel& kernel = *passed.kernel;
  if (!kernel.can_run()) {
    return text(kernel_name(kernel), ": this processor lacks ",
                format_cpu_features(kernel.missing_cpu_features));
  }
  return text(kernel_name(kernel), ": ",
              passed.reason.empty() ? "its predicate declines the call" : passed.reason);
}

const Kernel* choose_kernel(const Op& op, int32_t device_type, Args args, Args outputs,
                            const KernelFilter& serves) {
  const Kernel* second_best = nullptr;
  const Kernel* last_resort = nullptr;  // of a plugin that has failed to open
  for (const Kernel& kernel : op.kernels) {
    if (kernel.manifest().device_type != device_type ||
        !takes_args(kernel, op.definition(), args)) {
      continue;
    }
    const bool is_exact = writes_outputs(kernel, outputs, false);
    if (!is_exact && (second_best != nullptr || !writes_outputs(kernel, outputs, true))) continue;
    if (!kernel.is_unconditional() && !serves(kernel)) continue;
    if (kernel.plugin->has_failed_to_open()) {
      if (last_resort == nullptr) last_resort = &kernel;
    } else if (is_exact) {
      return &kernel;
    } else {
      second_best = &kernel;
    }
  }
  return second_best != nullptr ? second_best : last_resort;
}

const Kernel* open_kernel(const Op& op, int32_t device_type, Args args, Args outputs,
                          const KernelFilter& serves) {
  // A kernel whose plugin is closed stays in the running. If it wins, its plugin is opened and the
  // choice is made again, this time with its predicate.
  const Kernel* accepted = nullptr;
  const KernelFilter may_serve = [&](const Kernel& kernel) {
    if (kernel.can_run() && !kernel.plugin->is_open()) return true;
    if (!serves(kernel)) return false;
    accepted = &kernel;
    return true;
  };
  const Kernel* kernel = choose_kernel(op, device_type, args, outputs, may_serve);
  if (kernel == nullptr) return nullptr;
  try {
    kernel->callback();
    if (kernel->is_unconditional() || kernel == accepted) return kernel;
  } catch (const Error& error) {
    const Kernel* next = choose_kernel(op, device_type, args, outputs, may_serve);
    if (next == nullptr || next->plugin->has_failed_to_open()) throw;
    op.handle->runtime->warn_once(
        text(error.what(), "; other plugins' kernels serve in its place until a reload"));
  }
  return open_kernel(op, device_type, args, outputs, serves);
}

const Kernel* widen_for_numbers(const Op& op, const Kernel& kernel, Args args, Args arg_metas,
                                Args output_metas, const KernelFilter& serves) {
  Metas numbers;
  bool takes_all = true;
  for (size_t i = 0; i < args.size(); ++i) {
    for_each_meta(arg_metas[i], [&](MetaTensor& meta, size_t item) {
      const bool is_number = DType(items(args[i])[item].as.tensor->dtype) != meta.dtype;
      if (!is_number || meta.kernel_dtype().bits != 16) return;
      numbers.push_back(&meta);
      takes_all = takes_all && takes_wide_number(kernel, i);
    });
  }
  if (numbers.empty()) return nullptr;
  if (takes_all) {
    for (MetaTensor* number : numbers) number->converted_to = dtype_of<float>();
    return &kernel;
  }
  const DType narrow = numbers[0]->kernel_dtype();
  const bool is_promoted = static_cast<bool>(numbers[0]->converted_to);
  const int32_t device = kernel.manifest().device_type;

  // A kernel may take the number in another dtype than its tensors, as sgd_ does its learning rate.
  // But one that names no dtype at all is apt to count on their being the same.
  const Kernel* found =
      is_promoted ? nullptr
                  : try_widening(op, device, arg_metas, output_metas, numbers, false, serves);
  // An infer function may have sized an output by its inputs' dtype, unless the op converts them.
  if (found == nullptr && (is_promoted || !op.definition().has_infer_function)) {
    Metas all;
    for (const Args values : {arg_metas, output_metas}) {
      for (const OpdockValue& value : values) {
        for_each_meta(value, [&](MetaTensor& meta, size_t) {
          if (meta.kernel_dtype() == narrow) all.push_back(&meta);
        });
      }
    }
    found = try_widening(op, device, arg_metas, output_metas, all, true, serves);
  }
  return found;
}

void check_number_fits(const OpdockTensor& number, DType dtype) {
  if (dtype != dtype_of<Float16>() || number.data == nullptr) return;
  float value = 0;
  std::memcpy(&value, number.data, sizeof value);
  constexpr float smallest_normal = 0x1p-14F;
  constexpr float largest = 65504;
  require(!std::isfinite(value) || value == 0 ||
              (std::abs(value) >= smallest_normal && std::abs(value) <= largest),
          "the number ", value, " is out of the range of float16, and no kernel takes it as ",
          "float32; pass tensors of a wider dtype");
}

void settle_gradient_dtypes(const Op& op, Args args, Values outputs) {
  const OpDefinition& definition = op.definition();
  const auto is_guess = [](const OutputTraits& output) {
    return output.likely_dtype_arg != no_index;
  };
  if (std::ranges::none_of(definition.outputs, is_guess)) return;
  // A kernel with a predicate may yet decline the call, so it counts only if there is no other.
  const bool has_unconditional = std::ranges::any_of(op.kernels, [&](const Kernel& kernel) {
    return kernel.is_unconditional() && takes_args(kernel, definition, args);
  });
  const Kernel* first = nullptr;
  for (const Kernel& kernel : op.kernels) {
    const bool counts = has_unconditional ? kernel.is_unconditional() : kernel.can_run();
    if (!counts || !takes_args(kernel, definition, args)) continue;
    if (writes_outputs(kernel, outputs, true)) return;
    if (first == nullptr) first = &kernel;
  }
  if (first == nullptr) return;
  const auto params = std::span(first->manifest().signature.params).last(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_guess(definition.outputs[i]) || !params[i].dtype) continue;
    for_each_meta(outputs[i], [&](MetaTensor& meta, size_t) { meta.dtype = params[i].dtype; });
  }
}

void take_kinds_from_kernel(const Op& op, Args args, Values outputs) {
  const Kernel* kernel = choose_kernel(op, OPDOCK_DEVICE_CPU, args, outputs, assume_declined);
  if (kernel == nullptr)
    kernel = choose_kernel(op, OPDOCK_DEVICE_CPU, args, outputs, assume_served);
  if (kernel == nullptr) return;
  const auto params = std::span(kernel->manifest().signature.params).last(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    for_each_meta(outputs[i], [&](MetaTensor& meta, size_t) { meta.kind = params[i].kind; });
  }
}

void fail_no_kernel(const Op& op, Device device, Args args, Args outputs,
                    std::span<const PassedOver> passed_over) {
  std::vector<Parameter> key;
  add_to_key(key, args, 0);
  add_to_key(key, outputs, OPDOCK_PARAM_OUTPUT);

  if (!passed_over.empty()) {
    std::string reasons;
    for (const PassedOver& passed : passed_over) reasons += "; " + explain(passed);
    fail(ErrorCode::unimplemented, "no kernel for ", describe_key(device, key), " serves this call",
         reasons);
  }
  std::string known;
  for (auto kernel = op.kernels.begin(); kernel != op.kernels.end(); ++kernel) {
    known += text(known.empty() ? "" : "; ", kernel_key(kernel->manifest()));
    for (const int arg : kernel->binding.unseen) {
      known += text(" with the default ", op.definition().schema.args[arg].name);
    }
    if (kernel + 1 != op.kernels.end() && kernel[1].plugin == kernel->plugin) continue;
    const std::string_view file = kernel->plugin->file();
    known += text(" (from ", file.substr(file.rfind('/') + 1), ')');
  }
  fail(ErrorCode::unimplemented, "no kernel for ", describe_key(device, key),
       known.empty() ? "; it has none at all" : "; there are: ", known,
       out_dtype_hint(op, device, args, outputs));
}

}  // namespace opdock::core
