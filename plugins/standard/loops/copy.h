// Moves elements of any dtype. Strides and offsets count elements.
#pragma once

#include "common/strided_loop.h"

#include <opdock/context.h>
#include <opdock/dtype.h>

#include <cstddef>
#include <cstdint>

namespace standard_ops {

using namespace opdock;

// The element that lies `offset` elements after `data`.
inline void* element_at(void* data, int64_t offset, DType dtype) {
  return static_cast<std::byte*>(data) + offset * static_cast<int64_t>(dtype.size());
}
inline const void* element_at(const void* data, int64_t offset, DType dtype) {
  return element_at(const_cast<void*>(data), offset, dtype);
}

// Copies `count` elements that lie at even steps.
void copy_line(DType dtype, int64_t count, void* to, int64_t to_step, const void* from,
               int64_t from_step);

// Copies in parallel. The loop has the strides of `to`, then those of `from`.
void copy(const Context& ctx, DType dtype, const StridedLoop<2>& loop, void* to, const void* from);

// Writes zeros over `count` consecutive elements, in parallel.
void clear(const Context& ctx, DType dtype, int64_t count, void* data);

}  // namespace standard_ops
