#include "hosts/engines/substitution/kinds.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <format>

#include "hosts/engines/substitution/elements.h"

namespace opdock::substitution {
namespace {

template <class T>
void add_words(const T* data, size_t count, CallKey& key) {
  key.push_back(count);
  for (size_t i = 0; i < count; ++i) {
    uint64_t word = 0;
    std::memcpy(&word, data + i, sizeof(T));
    key.push_back(word);
  }
}

void add_value(const OpdockValue& value, CallKey& key) {
  const auto& as = value.as;
  if (value.type == OPDOCK_VALUE_TENSOR) {
    const OpdockTensor& tensor = *as.tensor;
    key.push_back(uint64_t{std::bit_cast<uint32_t>(tensor.dtype)} << 32 | tensor.device.type << 24 |
                  tensor.rank << 16 | tensor.flags << 8 | value.type);
    for (int axis = 0; axis < tensor.rank; ++axis) {
      key.push_back(tensor.shape[axis]);
      key.push_back(tensor.strides[axis]);
    }
    return;
  }
  key.push_back(value.type);
  switch (value.type) {
    case OPDOCK_VALUE_NONE:
      return;
    case OPDOCK_VALUE_LIST:
      key.push_back(as.list.size);
      for (const OpdockValue& item : std::span(as.list.data, as.list.size)) add_value(item, key);
      return;
    case OPDOCK_VALUE_INTS:
      return add_words(as.ints.data, as.ints.size, key);
    case OPDOCK_VALUE_FLOATS:
      return add_words(as.floats.data, as.floats.size, key);
    case OPDOCK_VALUE_STRING:
      return add_words(as.string.data, as.string.size, key);
    case OPDOCK_VALUE_DTYPE:
      return key.push_back(std::bit_cast<uint32_t>(as.dtype));
    default:
      return key.push_back(as.integer);
  }
}

// The next power of two. A kernel runs other code at the end of a row that is not whole vectors, so
// such sizes are a class of their own: 48 and 64 are "64", and 33 to 63 are otherwise "64-".
std::string size_class(int64_t size) {
  if (size <= 2) return text(size);
  return text(std::bit_ceil(static_cast<uint64_t>(size)), size % 16 == 0 ? "" : "-");
}

// A small integer is apt to be an axis or a mode, and a large one a size.
std::string integer_class(int64_t value) { return value <= 16 ? text(value) : size_class(value); }

// "float32[64/1 32-/0]": each axis has its size, and how many axes lie within it. As in
// PyTorch, the shorter of two axes with one stride is the inner.
std::string tensor_kind(const OpdockTensor& raw) {
  const TensorView tensor(&raw);
  std::string kind = text(tensor.dtype(), '[');
  int64_t extent = 1;
  const auto order = [&](int axis) { return std::pair(tensor.stride(axis), tensor.dim(axis)); };
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t stride = tensor.stride(axis);
    int inner = 0;
    for (int other = 0; other < tensor.rank(); ++other) inner += order(other) < order(axis);
    kind += text(axis > 0 ? " " : "", size_class(tensor.dim(axis)), '/',
                 stride == 0 ? "broadcast" : text(inner));
    extent += (tensor.dim(axis) - 1) * stride;
  }
  return text(kind, ']', extent > tensor.numel() ? " with gaps" : "",
              tensor.is_constant() ? " constant" : "",
              tensor.device().is_cpu() ? "" : text(" on ", tensor.device()));
}

template <class T, class Describe>
std::string list_kind(const T* data, size_t count, const Describe& describe) {
  std::string kind = "{";
  for (size_t i = 0; i < count; ++i) kind += text(i > 0 ? ", " : "", describe(data[i]));
  return kind + '}';
}

std::string real_class(double value) { return std::format("{:.1e}", value); }

std::string value_kind(const OpdockValue& value) {
  const auto& as = value.as;
  switch (value.type) {
    case OPDOCK_VALUE_NONE:
      return "none";
    case OPDOCK_VALUE_TENSOR:
      return tensor_kind(*as.tensor);
    case OPDOCK_VALUE_LIST:
      return list_kind(as.list.data, as.list.size, value_kind);
    case OPDOCK_VALUE_INTS:
      return list_kind(as.ints.data, as.ints.size, integer_class);
    case OPDOCK_VALUE_FLOATS:
      return list_kind(as.floats.data, as.floats.size, real_class);
    case OPDOCK_VALUE_STRING:
      return {as.string.data, as.string.size};
    case OPDOCK_VALUE_DTYPE:
      return text(DType(as.dtype));
    case OPDOCK_VALUE_FLOAT:
      return real_class(as.real);
    default:
      return integer_class(as.integer);
  }
}

}  // namespace

void add_description(const EngineCall& call, CallKey& key) {
  key.push_back(uint64_t{call.settings} << 32 | call.threads << 8 | call.device.index);
  for (const Argument& argument : call.arguments) add_value(argument.value, key);
}

void add_elements(const OpdockTensor& tensor, CallKey& key) {
  all_elements(tensor, [&](auto element) {
    add_words(&element, 1, key);
    return true;
  });
}

std::string kind_of(const EngineOp& op, const EngineCall& call,
                    std::span<const OpdockTensor* const> read) {
  std::string kind = text(op.type, ' ', op.version, op.variant, " on ", call.threads,
                          " threads, with settings ", call.settings, ':');
  for (const Argument& argument : call.arguments) {
    kind += text(' ', argument.name, '=', value_kind(argument.value));
  }
  // A real number in a tensor, such as a learning rate, may be another at each step.
  for (const OpdockTensor* tensor : read) {
    if (DType(tensor->dtype).is_float()) continue;
    all_elements(*tensor, [&](auto element) {
      kind += text(' ', integer_class(convert<int64_t>(element)));
      return true;
    });
  }
  return kind;
}

}  // namespace opdock::substitution
