#include "hosts/engines/substitution/mapping_context.h"

#include <algorithm>
#include <cstring>

namespace opdock::substitution {
namespace {

bool is_slot(const OpdockValue& value) {
  return value.type == OPDOCK_VALUE_TENSOR || value.type == OPDOCK_VALUE_LIST;
}

}  // namespace

MappingContext::MappingContext(const char* dialect_name, const EngineOp& op,
                               std::span<const Argument> arguments, bool is_compile_time)
    : OpdockMappingContext{.struct_size = sizeof(OpdockMappingContext),
                           .flags = is_compile_time ? uint32_t{OPDOCK_MAPPING_COMPILE_TIME} : 0,
                           .user = this,
                           .dialect = dialect_name,
                           .type = op.type.c_str(),
                           .version = op.version},
      outputs(op.is_output_present.size()),
      op_(op),
      arguments_(arguments) {
  add_argument_functions();
  add_output_functions();
}

// An Output starts with a tensor too, so that a mapping which describes one finds nothing there.
const OpdockTensor& MappingContext::tensor_of(OpdockVariable* variable) {
  return *reinterpret_cast<const OpdockTensor*>(variable);
}

MappingContext::Output& MappingContext::output_of(OpdockVariable* variable) {
  return *reinterpret_cast<Output*>(variable);
}

const OpdockValue* MappingContext::find(const char* name) const {
  for (const Argument& argument : arguments_) {
    if (std::strcmp(argument.name, name) == 0) return &argument.value;
  }
  return nullptr;
}

std::span<const OpdockValue> MappingContext::slot(const char* name) const {
  const OpdockValue* value = find(name);
  if (value == nullptr || !is_slot(*value)) return {};
  if (value->type == OPDOCK_VALUE_TENSOR) return {value, 1};
  return {value->as.list.data, value->as.list.size};
}

void MappingContext::add_argument_functions() {
  input_size = [](void* u, const char* name) { return self(u).slot(name).size(); };
  input = [](void* u, const char* name, size_t item) -> OpdockVariable* {
    const OpdockValue& value = self(u).slot(name)[item];
    if (value.type != OPDOCK_VALUE_TENSOR) return nullptr;
    return reinterpret_cast<OpdockVariable*>(const_cast<OpdockTensor*>(value.as.tensor));
  };
  attribute = [](void* u, const char* name, OpdockValue* result) -> OpdockError* {
    const OpdockValue* value = self(u).find(name);
    if (value != nullptr && !is_slot(*value)) *result = *value;
    return nullptr;
  };
  describe = [](void*, OpdockVariable* variable, OpdockMetaTensor* meta) -> OpdockError* {
    const OpdockTensor& tensor = tensor_of(variable);
    meta->dtype = tensor.dtype;
    meta->rank = tensor.rank;
    std::copy_n(tensor.shape, std::max(tensor.rank, 0), meta->dims);
    return nullptr;
  };
  get_tensor = [](void* u, OpdockVariable* variable, const OpdockTensor** result) -> OpdockError* {
    const OpdockTensor& tensor = tensor_of(variable);
    if (self(u).flags == 0 || tensor.data != nullptr) *result = &tensor;
    if (self(u).notes_reads_) self(u).read.push_back(&tensor);
    return nullptr;
  };
}

void MappingContext::add_output_functions() {
  output_size = [](void* u, const char* name) -> size_t {
    const bool is_known = std::strcmp(name, "output") == 0 || std::strcmp(name, "out") == 0;
    return is_known ? self(u).outputs.size() : 0;
  };
  output = [](void* u, const char* /*name*/, size_t item) {
    const bool is_present = self(u).op_.is_output_present[item];
    return is_present ? reinterpret_cast<OpdockVariable*>(&self(u).outputs[item]) : nullptr;
  };
  set_meta = [](void*, OpdockVariable* variable, const OpdockMetaTensor* meta) -> OpdockError* {
    *output_of(variable).meta = *meta;
    return nullptr;
  };
  get_destination = [](void*, OpdockVariable* variable,
                       const OpdockTensor** result) -> OpdockError* {
    const OpdockTensor& destination = output_of(variable).destination;
    if (DType(destination.dtype)) *result = &destination;
    return nullptr;
  };
  set_tensor = [](void*, OpdockVariable* variable, const OpdockTensor* tensor) -> OpdockError* {
    opdock_tensor_retain(tensor);
    output_of(variable).allocated = Tensor::adopt(tensor);
    return nullptr;
  };
}

Signature MappingContext::map(OpdockRuntime* runtime) {
  const OpdockKernelSignature* signature = nullptr;
  notes_reads_ = true;
  OpdockError* error = opdock_runtime_map(runtime, this, &signature);
  notes_reads_ = false;
  check(error);
  return {signature, opdock_kernel_signature_release};
}

std::vector<OpdockMetaTensor> MappingContext::infer(OpdockRuntime* runtime,
                                                    const Signature& signature) {
  std::vector<OpdockMetaTensor> metas(outputs.size());
  for (size_t i = 0; i < metas.size(); ++i) outputs[i].meta = &metas[i];
  notes_reads_ = true;
  OpdockError* error = opdock_kernel_signature_infer(runtime, signature.get(), this, nullptr);
  notes_reads_ = false;
  check(error);
  return metas;
}

const OpdockTensor* MappingContext::first_input(const Signature& signature) const {
  if (signature->inputs.size == 0 || signature->inputs.data[0].name == nullptr) return nullptr;
  const std::span<const OpdockValue> values = slot(signature->inputs.data[0].name);
  const size_t item = std::max<int64_t>(signature->inputs.data[0].item, 0);
  const bool is_there = item < values.size() && values[item].type == OPDOCK_VALUE_TENSOR;
  return is_there ? values[item].as.tensor : nullptr;
}

}  // namespace opdock::substitution
