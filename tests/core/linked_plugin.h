// A runtime with plugins that are written in the test, and tensors that are easy to spell.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <opdock/host.h>
#include <opdock/plugin.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

namespace opdock::test {

using testing::ElementsAre;
using testing::HasSubstr;
using Ints = std::vector<int64_t>;

// Loads a lambda that takes a PluginBuilder& and captures nothing, as the plugin `Name`.
template <char Name = 't', class Body>
void load(Runtime& runtime, Body /*body*/) {
  runtime.load(+[](const OpdockHost* host, OpdockRegistrar* registrar) {
    const char name[] = {Name, '\0'};
    return register_plugin(host, registrar, name, "1.0", +Body());
  });
}

// Its ops are in the namespace "t".
template <class Body>
Runtime runtime_with(Body body, OpdockRuntimeOptions options = {}) {
  options.struct_size = sizeof options;
  options.flags = OPDOCK_RUNTIME_ISOLATED;
  if (options.threads == 0) options.threads = 3;
  Runtime runtime(options);
  load(runtime, body);
  return runtime;
}

template <class T = float>
Tensor tensor(Span<const int64_t> shape, std::vector<std::type_identity_t<T>> values) {
  auto* kept = new std::vector<T>(std::move(values));
  return from_blob(kept->data(), shape, [kept] { delete kept; });
}

// Holds 1, 2, 3, ...
template <class T = float>
Tensor counting(Span<const int64_t> shape) {
  std::vector<T> values(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
  std::iota(values.begin(), values.end(), T{1});
  return tensor<T>(shape, std::move(values));
}

// In row-major order, whatever the strides.
template <class T = float>
std::vector<T> values_of(const Tensor& tensor) {
  std::vector<T> values;
  for (int64_t i = 0; i < tensor.numel(); ++i) {
    int64_t offset = 0;
    for (int64_t axis = tensor.rank() - 1, rest = i; axis >= 0; rest /= tensor.dim(axis--)) {
      offset += rest % tensor.dim(axis) * tensor.stride(axis);
    }
    values.push_back(tensor.data<const T>()[offset]);
  }
  return values;
}

inline Ints shape_of(const TensorView& tensor) {
  return {tensor.shape().begin(), tensor.shape().end()};
}

template <class Body>
std::string error_of(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

template <class T>
void add(Context& /*ctx*/, In<T> x, In<T> y, Out<T> out) {
  for (int64_t i = 0; i < out.numel(); ++i) out.data()[i] = x.data()[i] + y.data()[i];
}

inline void identity(Context& /*ctx*/, In<float> x, Out<float> out) {
  std::copy_n(x.data(), x.numel(), out.data());
}

}  // namespace opdock::test
