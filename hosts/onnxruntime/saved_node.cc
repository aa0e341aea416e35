#include "hosts/onnxruntime/saved_node.h"

#include <cstring>
#include <span>

#include "hosts/graph/node.h"

namespace opdock::onnxruntime {
namespace {

using graph::Attribute;

// Some releases read an attribute of any other type as an empty list.
Attribute list_of(std::vector<int64_t> ints, const std::vector<float>& floats) {
  if (floats.empty()) return ints;
  return std::vector<double>(floats.begin(), floats.end());
}

bool is_tensor(const Api& api, const OrtKernelInfo* node, const char* name) {
  OrtAllocator* allocator = nullptr;
  OrtValue* tensor = nullptr;
  api.check(api->GetAllocatorWithDefaultOptions(&allocator));
  if (!api.succeeds(api->KernelInfoGetAttribute_tensor(node, name, allocator, &tensor)))
    return false;
  api->ReleaseValue(tensor);
  return true;
}

std::optional<Attribute> read(const Api& api, const OrtKernelInfo* node, const char* name) {
  int64_t integer = 0;
  const Owned<OrtStatus> status(api->KernelInfoGetAttribute_int64(node, name, &integer),
                                api->ReleaseStatus);
  if (status == nullptr) return integer;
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
  // Only the message tells an attribute of another type from none.
  if (std::strstr(api->GetErrorMessage(status.get()), "No attribute") != nullptr) return {};
  require(!is_tensor(api, node, name), "the attribute ", name, " can't be a TENSOR");
  return list_of(read_all(api->KernelInfoGetAttributeArray_int64),
                 read_all(api->KernelInfoGetAttributeArray_float));
}

template <class T>
std::vector<T> read_all(const Api& api, const OrtOpAttr* attribute, OrtOpAttrType type) {
  std::vector<T> items(1);
  size_t bytes = 0;
  if (!api.succeeds(api->ReadOpAttr(attribute, type, items.data(), sizeof(T), &bytes))) {
    if (bytes <= sizeof(T)) return {};
    items.resize(bytes / sizeof(T));
    api.check(api->ReadOpAttr(attribute, type, items.data(), bytes, &bytes));
  }
  items.resize(bytes / sizeof(T));
  return items;
}

std::optional<Attribute> read(const Api& api, const OrtShapeInferContext* node, const char* name) {
  const OrtOpAttr* attribute = nullptr;
  if (!api.succeeds(api->ShapeInferContext_GetAttribute(node, name, &attribute))) return {};
  if (const auto one = read_all<int64_t>(api, attribute, ORT_OP_ATTR_INT); !one.empty()) {
    return one[0];
  }
  if (const auto one = read_all<float>(api, attribute, ORT_OP_ATTR_FLOAT); !one.empty()) {
    return double{one[0]};
  }
  std::vector<int64_t> ints = read_all<int64_t>(api, attribute, ORT_OP_ATTR_INTS);
  const std::vector<float> floats = read_all<float>(api, attribute, ORT_OP_ATTR_FLOATS);
  if (!ints.empty() || !floats.empty()) return list_of(std::move(ints), floats);
  // The empty string serves for an empty list too. Some releases end a string with a NUL.
  const std::vector<char> chars = read_all<char>(api, attribute, ORT_OP_ATTR_STRING);
  return std::string(chars.begin(), chars.end() - (!chars.empty() && chars.back() == 0 ? 1 : 0));
}

template <class Source>
graph::Attributes read_each(const CustomOp& op, const Source* node) {
  graph::Attributes attributes;
  const auto take = [&](const std::string& name) {
    std::optional<Attribute> attribute = read(op.api, node, name.c_str());
    if (attribute) attributes.emplace(name, std::move(*attribute));
    return attribute.has_value();
  };
  const Op::Info info = graph::find_op(op.runtime, op.name).describe();
  graph::blaming(op.name, [&] {
    for (const OpdockArgInfo* arg : std::span(info->args, info->arg_count)) {
      if (arg->type == OPDOCK_VALUE_TENSOR || !take(arg->name)) continue;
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

graph::Attributes read_attributes(const CustomOp& op, const OrtKernelInfo* node) {
  return read_each(op, node);
}

graph::Attributes read_attributes(const CustomOp& op, const OrtShapeInferContext* node) {
  return read_each(op, node);
}

}  // namespace opdock::onnxruntime
