// The call that an op of another system stands for: what a mapping function gives.
#pragma once

#include <opdock/ext/mappings.h>
#include <opdock/value.h>

#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace opdock {

// A Value that owns its text, numbers and items. A default-made one is none.
class Attribute {
 public:
  Attribute() = default;
  template <class T, class = std::enable_if_t<std::is_constructible_v<Value, const T&>>>
  Attribute(const T& value) : value_(own(Value(value))) {}
  Attribute(const std::vector<int>& ints)
      : Attribute(std::vector<int64_t>(ints.begin(), ints.end())) {}
  Attribute(const std::vector<float>& floats)
      : Attribute(std::vector<double>(floats.begin(), floats.end())) {}

  // At compile time: an integer, or a list of `count` integers, that is not known yet.
  static Attribute unknown(int64_t count = OPDOCK_DIM_UNKNOWN) {
    OpdockMetaTensor meta{};
    meta.struct_size = sizeof meta;
    meta.rank = 1;
    meta.dtype = dtype_of<int64_t>();
    meta.dims[0] = count;
    OpdockValue value{OPDOCK_VALUE_META, 0, {}};
    value.as.meta = &meta;
    return value;
  }

  explicit operator bool() const { return value_.type != OPDOCK_VALUE_NONE; }
  const Value& value() const { return value_; }

  // Nothing if it is not a T: bool, int64_t, double, std::string, DType or std::vector<int64_t>.
  // An integer serves for a bool, a double, or a list of one.
  template <class T>
  std::optional<T> as() const {
    const auto& as = value_.as;
    const auto is = [&](uint32_t type) { return value_.type == type; };
    if constexpr (std::is_same_v<T, bool>) {
      if (is(OPDOCK_VALUE_BOOL) || is(OPDOCK_VALUE_INT)) return as.integer != 0;
    } else if constexpr (std::is_same_v<T, int64_t>) {
      if (is(OPDOCK_VALUE_INT)) return as.integer;
    } else if constexpr (std::is_same_v<T, double>) {
      if (is(OPDOCK_VALUE_FLOAT) || is(OPDOCK_VALUE_INT)) return Scalar(value_).to<double>();
    } else if constexpr (std::is_same_v<T, std::string>) {
      if (is(OPDOCK_VALUE_STRING)) return T(as.string.data, as.string.size);
    } else if constexpr (std::is_same_v<T, DType>) {
      if (is(OPDOCK_VALUE_DTYPE)) return T(as.dtype);
    } else {
      static_assert(std::is_same_v<T, std::vector<int64_t>>, "an attribute can't be read as this");
      if (is(OPDOCK_VALUE_INTS)) return T(as.ints.data, as.ints.data + as.ints.size);
      if (is(OPDOCK_VALUE_INT)) return T{as.integer};
    }
    return std::nullopt;
  }

 private:
  template <class T>
  T* keep(const T* data, size_t size) {
    const auto copy = std::make_shared<std::vector<T>>(data, data + size);
    storage_.push_back(copy);
    return copy->data();
  }

  OpdockValue own(OpdockValue value) {
    auto& as = value.as;
    value.flags = 0;
    if (value.type == OPDOCK_VALUE_STRING) as.string.data = keep(as.string.data, as.string.size);
    if (value.type == OPDOCK_VALUE_INTS) as.ints.data = keep(as.ints.data, as.ints.size);
    if (value.type == OPDOCK_VALUE_FLOATS) as.floats.data = keep(as.floats.data, as.floats.size);
    if (value.type == OPDOCK_VALUE_META) {
      as.meta = keep(as.meta, 1);
      if (as.meta->struct_size > sizeof *as.meta) as.meta->struct_size = sizeof *as.meta;
    }
    if (value.type == OPDOCK_VALUE_LIST) {
      as.list.data = keep(as.list.data, as.list.size);
      for (size_t i = 0; i < as.list.size; ++i) as.list.data[i] = own(as.list.data[i]);
    }
    return value;
  }

  std::vector<std::shared_ptr<const void>> storage_;
  Value value_;
};

// Where an argument comes from, or where an output goes; see OpdockArgumentSource. A default-made
// one is an absent tensor, an attribute's default, or an output that is not wanted.
struct ArgumentSource {
  ArgumentSource() = default;
  ArgumentSource(std::string foreign_name, int64_t slot_item = OPDOCK_WHOLE_SLOT)
      : name(std::move(foreign_name)), item(slot_item) {}
  ArgumentSource(const char* foreign_name) : name(foreign_name) {}

  std::string name;
  int64_t item = OPDOCK_WHOLE_SLOT;
  Attribute constant;
};

// An attribute that the mapping itself supplies.
inline ArgumentSource constant(Attribute value) {
  ArgumentSource source;
  source.constant = std::move(value);
  return source;
}

// A call of the op `name`. Each list is in the order of that op's schema, and may end early:
//   {"split", {"X"}, {"sections", constant(0)}, {"Out"}}
struct KernelSignature {
  std::string name;
  std::vector<ArgumentSource> inputs;
  std::vector<ArgumentSource> attributes;
  std::vector<ArgumentSource> outputs;
};

namespace detail {

// Borrows from the signature.
class RawSignature : public OpdockKernelSignature {
 public:
  explicit RawSignature(const KernelSignature& signature)
      : OpdockKernelSignature{sizeof(OpdockKernelSignature), signature.name.c_str(), {}, {}, {}} {
    sources_.reserve(signature.inputs.size() + signature.attributes.size() +
                     signature.outputs.size());
    inputs = add(signature.inputs);
    attributes = add(signature.attributes);
    outputs = add(signature.outputs);
  }
  RawSignature(const RawSignature&) = delete;
  RawSignature& operator=(const RawSignature&) = delete;

 private:
  OpdockArgumentSources add(const std::vector<ArgumentSource>& sources) {
    const size_t first = sources_.size();
    for (const ArgumentSource& source : sources) {
      sources_.push_back({source.name.empty() ? nullptr : source.name.c_str(), source.item,
                          source.constant.value()});
    }
    return {sources_.data() + first, sources.size()};
  }

  std::vector<OpdockArgumentSource> sources_;
};

}  // namespace detail
}  // namespace opdock
