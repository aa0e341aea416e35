// A loop over a tensor on the CPU, for any strides.
#pragma once

#include <opdock/tensor_view.h>

namespace opdock::substitution {
namespace detail {

template <class T, class Test>
bool all_from(const OpdockTensor& tensor, int axis, const T* data, const Test& test) {
  if (axis == tensor.rank) return test(*data);
  for (int64_t i = 0; i < tensor.shape[axis]; ++i) {
    if (!all_from(tensor, axis + 1, data + i * tensor.strides[axis], test)) return false;
  }
  return true;
}

}  // namespace detail

// The dtypes that substitution serves.
using RealTypes = decltype(Types<bool>{} + IntegerTypes{} + FloatTypes{});

// Whether test(element) holds for each element, which comes in its own type.
template <class Test>
bool all_elements(const OpdockTensor& tensor, const Test& test) {
  bool holds = false;
  RealTypes::visit(tensor.dtype, [&]<class T>(T /*type*/) {
    holds = detail::all_from(tensor, 0, static_cast<const T*>(tensor.data), test);
  });
  return holds;
}

}  // namespace opdock::substitution
