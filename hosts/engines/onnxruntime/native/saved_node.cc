#include "hosts/engines/onnxruntime/native/saved_node.h"

#include <cstring>
#include <span>

#include <opdock/graph/node.h>

namespace opdock::onnxruntime {
namespace {

using graph::Attribute;

Attribute widened(const std::vector<float>& floats) {
  return std::vector<double>(floats.begin(), floats.end());
}

std::optional<Attribute> read(const Api& api, const OrtKernelInfo* node, const char* name) {
  int64_t integer = 0;
  const Owned<OrtStatus> status(api->KernelInfoGetAttribute_int64(node, name, &integer),
                                api->ReleaseStatus);
  if (status == nullptr) return integer;
  // Only the message tells an attribute of another type from none.
  if (std::strstr(api->GetErrorMessage(status.get()), "No attribute") != nullptr) return {};
  if (float real = 0; api.succeeds(api->KernelInfoGetAttribute_float(node, name, &real))) {
    return double{real};
  }

  const auto read_all =
      [&]<class T>(OrtStatus* (*get)(const OrtKernelInfo*, const char*, T*, size_t*)) {
        size_t size = 0;
        std::vector<T> items;
        if (!api.succeeds(get(node, name, nullptr, &size)) || size == 0) return items;
        items.resize(size);
        api.check(get(node, name, items.data(), &size));
        return items;
      };
  const std::vector<char> chars = read_all(api->KernelInfoGetAttribute_string);
  if (!chars.empty()) return std::string(chars.begin(), chars.end() - 1);
  // These read an attribute of any other type as an empty list. Shape inference has refused those.
  const std::vector<float> floats = read_all(api->KernelInfoGetAttributeArray_float);
  if (!floats.empty()) return widened(floats);
  return read_all(api->KernelInfoGetAttributeArray_int64);
}

template <class T>
std::vector<T> read_all(const Api& api, const OrtOpAttr* attribute, OrtOpAttrType type) {
  size_t bytes = 0;
  api.succeeds(api->ReadOpAttr(attribute, type, nullptr, 0, &bytes));  // only finds the size
  std::vector<T> items(bytes / sizeof(T));
  if (bytes > 0) api.check(api->ReadOpAttr(attribute, type, items.data(), bytes, &bytes));
  return items;
}

std::optional<Attribute> read(const Api& api, const OrtShapeInferContext* node, const char* name) {
  const OrtOpAttr* attribute = nullptr;
  if (!api.succeeds(api->ShapeInferContext_GetAttribute(node, name, &attribute))) return {};
  return read_attribute(api, attribute);
}

template <class Source>
graph::Attributes read_each(const CustomOp& op, const Source* node) {
  graph::Attributes attributes;
  const auto take = [&](const std::string& name) {
    std::optional<Attribute> attribute;
    graph::with_subject(name, [&] { attribute = read(op.api, node, name.c_str()); });
    if (attribute) attributes.emplace(name, std::move(*attribute));
    return attribute.has_value();
  };
  const Op::Info info = graph::find_op(op.runtime, op.name).describe();
  graph::with_subject(op.name, [&] {
    for (const OpdockArgInfo* arg : std::span(info->args, info->arg_count)) {
      if (!take(arg->name)) continue;
      const bool has_items =
          arg->type == OPDOCK_VALUE_STRING && (arg->flags & OPDOCK_ARG_LIST) != 0;
      for (size_t item = 0; has_items && take(text(arg->name, '.', item));) ++item;
    }
    for (const char* name :
         {graph::inputs_attribute, graph::outputs_attribute, graph::scalars_attribute}) {
      take(name);
    }
  });
  return attributes;
}

}  // namespace

Attribute read_attribute(const Api& api, const OrtOpAttr* attribute) {
  OrtOpAttrType type{};
  api.succeeds(
      api->OpAttr_GetType(attribute, &type));  // fails for the types that it has no name for
  if (type == ORT_OP_ATTR_INT) return read_all<int64_t>(api, attribute, type).at(0);
  if (type == ORT_OP_ATTR_FLOAT) return double{read_all<float>(api, attribute, type).at(0)};
  if (type == ORT_OP_ATTR_INTS) return read_all<int64_t>(api, attribute, type);
  if (type == ORT_OP_ATTR_FLOATS) return widened(read_all<float>(api, attribute, type));
  require(type == ORT_OP_ATTR_STRING, "expected the type INT, INTS, FLOAT, FLOATS or STRING, ",
          "but got ", type == ORT_OP_ATTR_STRINGS ? "STRINGS" : "a tensor, graph or type");
  const std::vector<char> chars = read_all<char>(api, attribute, type);
  return std::string(chars.begin(), chars.end());
}

graph::Attributes read_attributes(const CustomOp& op, const OrtKernelInfo* node) {
  return read_each(op, node);
}

graph::Attributes read_attributes(const CustomOp& op, const OrtShapeInferContext* node) {
  return read_each(op, node);
}

}  // namespace opdock::onnxruntime
