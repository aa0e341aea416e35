#include "hosts/engines/onnxruntime/substitute/graph.h"

#include <algorithm>
#include <cstring>

#include "hosts/engines/onnxruntime/native/saved_node.h"

namespace opdock::onnxruntime {
namespace {

// Reading a constant may load it from its file, so only those that may be attributes are read.
constexpr int64_t most_elements_copied = 128;

std::string domain_of(const char* name) { return std::strcmp(name, "ai.onnx") == 0 ? "" : name; }

}  // namespace

int64_t GraphValue::numel() const {
  if (!dims || std::ranges::any_of(*dims, [](int64_t size) { return size < 0; })) return -1;
  int64_t count = 1;
  for (const int64_t size : *dims) count *= size;
  return count;
}

std::optional<double> GraphValue::number() const {
  std::optional<double> value;
  if (bytes.empty() || numel() != 1 || rank() > 1) return value;
  AllTypes::visit(dtype, [&](auto element) {
    std::memcpy(&element, bytes.data(), sizeof element);
    value = convert<double>(element);
  });
  return value;
}

Graph::Graph(const Api& api, const OrtGraph* raw) : api_(api) {
  const size_t count = ask(api, api->Graph_GetNumOperatorSets, raw);
  std::vector<const char*> domains(count);
  std::vector<int64_t> versions(count);
  api.check(api->Graph_GetOperatorSets(raw, domains.data(), versions.data(), count));
  for (size_t i = 0; i < count; ++i) opsets[domain_of(domains[i])] = versions[i];

  for (const OrtNode* node : list_of(api, raw, api->Graph_GetNumNodes, api->Graph_GetNodes)) {
    add_node(node);
  }
  for (const auto* output : list_of(api, raw, api->Graph_GetNumOutputs, api->Graph_GetOutputs)) {
    find_value(output)->is_graph_output = true;
  }
}

void Graph::add_node(const OrtNode* raw) {
  const Api& api = api_;
  GraphNode& node = nodes.emplace_back(raw, ask(api, api->Node_GetName, raw),
                                       domain_of(ask(api, api->Node_GetDomain, raw)),
                                       ask(api, api->Node_GetOperatorType, raw));
  node.type = text(node.domain, node.domain.empty() ? "" : ".", node.op_type);
  const char* provider = ask(api, api->Node_GetEpName, raw);
  node.is_taken = provider != nullptr && *provider != 0;

  for (const auto* input : list_of(api, raw, api->Node_GetNumInputs, api->Node_GetInputs)) {
    node.inputs.push_back(find_value(input));
    if (input != nullptr) node.inputs.back()->consumers.push_back(&node);
  }
  for (const auto* input :
       list_of(api, raw, api->Node_GetNumImplicitInputs, api->Node_GetImplicitInputs)) {
    find_value(input)->consumers.push_back(&node);
  }
  for (const auto* output : list_of(api, raw, api->Node_GetNumOutputs, api->Node_GetOutputs)) {
    node.outputs.push_back(find_value(output));
    if (output != nullptr) node.outputs.back()->producer = &node;
  }
  for (const auto* each : list_of(api, raw, api->Node_GetNumAttributes, api->Node_GetAttributes)) {
    try {
      node.attributes.emplace(ask(api, api->OpAttr_GetName, each), read_attribute(api, each));
    } catch (const Error&) {
      node.has_other_attributes = true;
    }
  }
}

GraphValue* Graph::find_value(const OrtValueInfo* raw) {
  if (raw == nullptr) return nullptr;
  const auto [place, is_new] = values_.try_emplace(ask(api_, api_->GetValueInfoName, raw));
  GraphValue& value = place->second;
  if (!is_new) return &value;
  value.name = place->first;
  read_type(raw, value);
  value.is_constant = ask(api_, api_->ValueInfo_IsConstantInitializer, raw);
  if (value.is_constant && value.dtype && value.numel() > 0 &&
      value.numel() <= most_elements_copied) {
    const OrtValue* constant = ask(api_, api_->ValueInfo_GetInitializerValue, raw);
    const auto* data = static_cast<const std::byte*>(ask(api_, api_->GetTensorData, constant));
    value.bytes.assign(data, data + value.numel() * value.dtype.size());
  }
  return &value;
}

void Graph::read_type(const OrtValueInfo* raw, GraphValue& value) const {
  const Api& api = api_;
  const OrtTypeInfo* type = nullptr;
  if (!api.succeeds(api->GetValueInfoTypeInfo(raw, &type)) || type == nullptr ||
      ask(api, api->GetOnnxTypeFromTypeInfo, type) != ONNX_TYPE_TENSOR) {
    return;
  }
  const OrtTensorTypeAndShapeInfo* tensor = ask(api, api->CastTypeInfoToTensorInfo, type);
  value.type = ask(api, api->GetTensorElementType, tensor);
  value.dtype = graph::dtype_from_onnx(value.type);
  if (api->TensorTypeAndShape_HasShape(tensor)) {
    value.dims = list_of(api, tensor, api->GetDimensionsCount, api->GetDimensions);
  }
  if (value.rank() > OPDOCK_MAX_RANK) value.dtype = {};
}

}  // namespace opdock::onnxruntime
