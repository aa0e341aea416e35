// Attributes, from the ways in which Python users write them and back.
#pragma once

#include <opdock/value.h>

#include <memory>
#include <memory_resource>

#include "hosts/python/native/interpreter.h"

namespace opdock::python {

using Arena = std::pmr::monotonic_buffer_resource;

template <class T>
Span<T> allocate(Arena& arena, size_t count) {
  auto* items = static_cast<T*>(arena.allocate(count * sizeof(T), alignof(T)));
  std::uninitialized_value_construct_n(items, count);
  return {items, count};
}

int64_t to_int(nb::handle object);
DType to_dtype(nb::handle object);
Device to_device(nb::handle object);
Span<const int64_t> to_ints(nb::handle object, Arena& arena);

// Whether it is a bool, int, float or complex, and not one of NumPy's.
bool is_python_number(nb::handle object);

// A value of an OPDOCK_VALUE_* type other than a tensor. A string is borrowed from `object`.
Value to_attribute(uint32_t type, nb::handle object, Arena& arena);

nb::tuple to_tuple(Span<const int64_t> numbers);
nb::object from_attribute(const OpdockValue& value);

}  // namespace opdock::python
