// Each op has one fault, and its doc is the name that `opdock check` must give that. Most are a
// correct op with a small change.
#pragma once

#include <opdock/plugin.h>

#include <algorithm>
#include <cstdint>

namespace faulty {

using opdock::Context;
using opdock::In;
using opdock::Out;

void add_vector_ops(opdock::PluginBuilder& p);
void add_value_ops(opdock::PluginBuilder& p);
void add_gradient_ops(opdock::PluginBuilder& p);
void add_device_ops(opdock::PluginBuilder& p);

template <class T>
void copy(Context& /*ctx*/, In<T> x, Out<T> out) {
  std::copy_n(x.data(), x.numel(), out.data());
}

// A read that the compiler keeps.
inline void touch(const float* address) {
  static_cast<void>(*static_cast<const volatile float*>(address));
}

}  // namespace faulty
