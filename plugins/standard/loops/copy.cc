#include "standard/loops/copy.h"

#include "standard/loops/parallel.h"

#include <cstring>

namespace standard_ops {
namespace {

template <int64_t Size>
void copy_elements(int64_t count, void* to, int64_t to_step, const void* from, int64_t from_step) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(static_cast<std::byte*>(to) + i * to_step * Size,
                static_cast<const std::byte*>(from) + i * from_step * Size, Size);
  }
}

}  // namespace

void copy_line(DType dtype, int64_t count, void* to, int64_t to_step, const void* from,
               int64_t from_step) {
  if (to_step == 1 && from_step == 1) {
    std::memcpy(to, from, count * dtype.size());
    return;
  }
  switch (dtype.size()) {
    case 1:
      return copy_elements<1>(count, to, to_step, from, from_step);
    case 2:
      return copy_elements<2>(count, to, to_step, from, from_step);
    case 4:
      return copy_elements<4>(count, to, to_step, from, from_step);
    case 8:
      return copy_elements<8>(count, to, to_step, from, from_step);
    case 16:
      return copy_elements<16>(count, to, to_step, from, from_step);
    default:
      fail(ErrorCode::unimplemented, "can't copy elements of ", dtype);
  }
}

void copy(const Context& ctx, DType dtype, const StridedLoop<2>& loop, void* to, const void* from) {
  const StridedLoop<2>::Offsets steps = loop.inner().strides;
  parallel_runs(ctx, loop, [&](const StridedLoop<2>::Offsets& at, int64_t count) {
    copy_line(dtype, count, element_at(to, at[0], dtype), steps[0], element_at(from, at[1], dtype),
              steps[1]);
  });
}

void clear(const Context& ctx, DType dtype, int64_t count, void* data) {
  parallel_items(ctx, count, 1, [&](int64_t begin, int64_t end) {
    std::memset(element_at(data, begin, dtype), 0, (end - begin) * dtype.size());
  });
}

}  // namespace standard_ops
