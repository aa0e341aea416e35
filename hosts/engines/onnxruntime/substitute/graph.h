// A copy of the graph that ONNX Runtime shows an execution provider, in plain structs.
#pragma once

#include <opdock/graph/attributes.h>

#include <deque>
#include <map>
#include <optional>

#include "hosts/engines/onnxruntime/native/api.h"

namespace opdock::onnxruntime {

struct GraphNode;

struct GraphValue {
  std::string name;
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  DType dtype;                               // none unless it is a tensor that opdock can hold
  std::optional<std::vector<int64_t>> dims;  // each may be unknown
  bool is_constant = false;
  std::vector<std::byte> bytes;  // of a small constant
  bool is_graph_output = false;
  GraphNode* producer = nullptr;
  std::vector<GraphNode*> consumers;  // once for each use, those in subgraphs too

  int rank() const { return dims ? static_cast<int>(dims->size()) : OPDOCK_RANK_UNKNOWN; }
  // Negative while it is unknown.
  int64_t numel() const;
  // The value of a small constant that has one element and at most one axis.
  std::optional<double> number() const;
};

struct GraphNode {
  const OrtNode* raw;  // only while ONNX Runtime asks which nodes we take
  std::string name;
  std::string domain;
  std::string op_type;
  std::string type;  // as mappings know it, with any domain but ONNX's: "com.microsoft.Gelu"
  std::vector<GraphValue*> inputs;  // null where one is left out
  std::vector<GraphValue*> outputs;
  graph::Attributes attributes;
  bool has_other_attributes = false;  // tensors, graphs or strings
  bool is_taken = false;              // by another provider, or by a claim of ours

  GraphValue* input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  GraphValue* output() const { return outputs.empty() ? nullptr : outputs[0]; }

  template <class T>
  T attribute(std::string_view key, const T& otherwise) const {
    const auto found = attributes.find(key);
    const T* value = found != attributes.end() ? std::get_if<T>(&found->second) : nullptr;
    return value != nullptr ? *value : otherwise;
  }
};

class Graph {
 public:
  Graph(const Api& api, const OrtGraph* raw);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  std::deque<GraphNode> nodes;
  std::map<std::string, int64_t> opsets;  // by domain

 private:
  void add_node(const OrtNode* raw);
  GraphValue* find_value(const OrtValueInfo* raw);
  void read_type(const OrtValueInfo* raw, GraphValue& value) const;

  Api api_;
  std::map<std::string, GraphValue> values_;
};

// What a pair of ONNX Runtime's functions gives: a count, and then that many items.
template <class Owner, class Item>
std::vector<Item> list_of(const Api& api, const Owner* owner,
                          OrtStatus* (*count)(const Owner*, size_t*),
                          OrtStatus* (*get)(const Owner*, Item*, size_t)) {
  size_t size = 0;
  api.check(count(owner, &size));
  std::vector<Item> items(size);
  if (size > 0) api.check(get(owner, items.data(), size));
  return items;
}

// What a function of ONNX Runtime's writes through its last argument.
template <class Result, class Owner>
Result ask(const Api& api, OrtStatus* (*function)(const Owner*, Result*), const Owner* owner) {
  Result result{};
  api.check(function(owner, &result));
  return result;
}

}  // namespace opdock::onnxruntime
