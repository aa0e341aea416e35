#include "cpu/simd/moves.h"

#include <array>
#include <cstdlib>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/moves.cc"
#include <hwy/foreach_target.h>

#include "cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opdock::cpu::HWY_NAMESPACE {
namespace {

HWY_FLATTEN void copy(Sink<float> to, int64_t to_stride, Line from, int64_t from_stride,
                      int64_t rows, int64_t width) {
  // Past the end of a short line comes the next one, wherever that lies.
  const int64_t distance =
      width < prefetch_distance ? prefetch_distance / width * from_stride : prefetch_distance;
  for (int64_t i = 0; i < rows; ++i) {
    const Line row{from.data + i * from_stride, from.repeats};
    fill(to.from(i * to_stride), width,
         [=](auto at) HWY_ATTR { return at.load_ahead(row, distance); });
  }
}

// Four floats from each of the rows 0, 4, 8 and so on. Loading them so does the part of a
// transposition that crosses 128-bit blocks, which is the slow part for shuffles.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, Rows<const float> from) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, from.data);
  } else {
    const hn::Half<Tag> half;
    const auto upper = load_quads(half, from.from(hn::MaxLanes(half), 0));
    return hn::Combine(tag, upper, load_quads(half, from));
  }
}

// Writes four rows of one vector each.
template <class Tag>
HWY_INLINE void transpose_strip(Tag tag, Rows<float> to, Rows<const float> from) {
  const auto a = load_quads(tag, from), b = load_quads(tag, from.from(1, 0));
  const auto c = load_quads(tag, from.from(2, 0)), d = load_quads(tag, from.from(3, 0));
  const auto ac_low = hn::InterleaveLower(tag, a, c), ac_high = hn::InterleaveUpper(tag, a, c);
  const auto bd_low = hn::InterleaveLower(tag, b, d), bd_high = hn::InterleaveUpper(tag, b, d);
  hn::StoreU(hn::InterleaveLower(tag, ac_low, bd_low), tag, to.data);
  hn::StoreU(hn::InterleaveUpper(tag, ac_low, bd_low), tag, to.from(1, 0).data);
  hn::StoreU(hn::InterleaveLower(tag, ac_high, bd_high), tag, to.from(2, 0).data);
  hn::StoreU(hn::InterleaveUpper(tag, ac_high, bd_high), tag, to.from(3, 0).data);
}

// With the widest vectors that fit. A last strip overlaps the one before it, and needs no mask.
template <class Tag>
HWY_INLINE void transpose_with(Tag tag, Rows<float> to, Rows<const float> from, int64_t rows,
                               int64_t width) {
  constexpr int64_t strip = hn::MaxLanes(Tag());
  if constexpr (strip > 4) {
    if (width < strip) return transpose_with(hn::Half<Tag>(), to, from, rows, width);
  }
  for (int64_t row = 0; row < rows; row += 4) {
    const int64_t i = std::min(row, rows - 4);
    for (int64_t column = 0; column < width; column += strip) {
      const int64_t j = std::min(column, width - strip);
      transpose_strip(tag, to.from(i, j), from.from(j, i));
    }
  }
}

HWY_FLATTEN void transpose(Rows<float> to, Rows<const float> from, int64_t rows, int64_t width) {
  // Many rows at a wide stride may all fall in one set of the cache, so they are read only once.
  HWY_ALIGN std::array<float, tile_area> compact;
  if (width > 8 && std::abs(from.stride) > 2 * rows) {
    copy({compact.data()}, rows, {from.data}, from.stride, width, rows);
    from = {compact.data(), rows};
  }
  transpose_with(FloatTag(), to, from, rows, width);
}

const Moves* table() {
  static constexpr Moves all{copy, transpose};
  return &all;
}

}  // namespace
}  // namespace opdock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::cpu {

HWY_EXPORT(table);
const Moves& moves() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace opdock::cpu
#endif
