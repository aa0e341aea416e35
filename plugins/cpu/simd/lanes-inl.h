// Loops over floats a vector at a time, with the last, partial vector handled in one place.
// Highway includes this file once for each instruction set, so it has a guard that toggles.
#if defined(OPDOCK_CPU_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPDOCK_CPU_LANES_INL_H
#undef OPDOCK_CPU_LANES_INL_H
#else
#define OPDOCK_CPU_LANES_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>
#include <opdock/float16.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "cpu/simd/line.h"
#include "cpu/simd/sink.h"

HWY_BEFORE_NAMESPACE();
namespace opdock::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
using Flags = hn::Mask<FloatTag>;
constexpr int64_t lanes = hn::MaxLanes(FloatTag());
constexpr uintptr_t cache_line = 64;
constexpr int64_t prefetch_distance = 512;

HWY_INLINE Floats splat(float value) { return hn::Set(FloatTag(), value); }

// The place of one vector in some lines. Unless it is whole, only `count` lanes are touched.
template <bool IsWhole>
struct Place {
  int64_t offset;
  size_t count = lanes;

  HWY_INLINE Floats load(const float* data) const {
    if constexpr (IsWhole) return hn::LoadU(FloatTag(), data + offset);
    return hn::LoadN(FloatTag(), data + offset, count);
  }
  HWY_INLINE Floats load(Line line) const {
    return line.repeats ? splat(*line.data) : load(line.data);
  }
  // Also asks for what lies `distance` further on, which need not exist. Processors stop their own
  // prefetching at the end of each page.
  HWY_INLINE Floats load_ahead(const float* data, int64_t distance = prefetch_distance) const {
    if constexpr (IsWhole) hwy::Prefetch(data + offset + distance);
    return load(data);
  }
  HWY_INLINE Floats load_ahead(Line line, int64_t distance = prefetch_distance) const {
    return line.repeats ? splat(*line.data) : load_ahead(line.data, distance);
  }

  HWY_INLINE void store(Floats values, float* data) const { store(values, FloatTag(), data); }
  HWY_INLINE void store(Floats values, Float16* data) const {
    narrow<hwy::float16_t>(values, data);
  }
  HWY_INLINE void store(Floats values, BFloat16* data) const {
    narrow<hwy::bfloat16_t>(values, data);
  }
  HWY_INLINE void store(Flags flags, bool* data) const {
    const hn::RebindToSigned<FloatTag> ints;
    const hn::Rebind<uint8_t, FloatTag> bytes;
    const auto ones = hn::IfThenElseZero(hn::RebindMask(ints, flags), hn::Set(ints, 1));
    store(hn::DemoteTo(bytes, ones), bytes, reinterpret_cast<uint8_t*>(data));
  }

  // Puts `filler` in the lanes that lie past the end.
  HWY_INLINE Floats pad(Floats values, Floats filler) const {
    if constexpr (IsWhole) return values;
    return hn::IfThenElse(hn::FirstN(FloatTag(), count), values, filler);
  }

 private:
  template <class Half>
  HWY_INLINE void narrow(Floats values, void* data) const {
    const hn::Rebind<uint16_t, FloatTag> bits;
    const auto halves = hn::DemoteTo(hn::Rebind<Half, FloatTag>(), values);
    store(hn::BitCast(bits, halves), bits, static_cast<uint16_t*>(data));
  }

  template <class Tag>
  HWY_INLINE void store(hn::Vec<Tag> values, Tag tag, hn::TFromD<Tag>* data) const {
    if constexpr (IsWhole) {
      hn::StoreU(values, tag, data + offset);
    } else {
      hn::StoreN(values, tag, data + offset, count);
    }
  }
};

using Whole = Place<true>;
using Partial = Place<false>;

// Calls body(place) for the vectors that cover [begin, end).
template <class Body>
HWY_INLINE void for_each_vector(int64_t begin, int64_t end, const Body& body) {
  for (; begin + lanes <= end; begin += lanes) body(Whole{begin});
  if (begin < end) body(Partial{begin, static_cast<size_t>(end - begin)});
}

// Stores value(place) over `count` elements. Values come four at a time, before any is stored, so
// that the processor has independent work while it waits for each.
template <class T, class Value>
HWY_INLINE void fill(Sink<T> sink, int64_t count, const Value& value) {
  T* out = sink.data;
  const bool streams = sink.streams && reinterpret_cast<uintptr_t>(out) % cache_line == 0;
  int64_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    const Whole a{i}, b{i + lanes}, c{i + 2 * lanes}, d{i + 3 * lanes};
    const auto of_a = value(a), of_b = value(b), of_c = value(c), of_d = value(d);
    if constexpr (std::is_same_v<T, float>) {
      if (streams) {
        hn::Stream(of_a, FloatTag(), out + a.offset);
        hn::Stream(of_b, FloatTag(), out + b.offset);
        hn::Stream(of_c, FloatTag(), out + c.offset);
        hn::Stream(of_d, FloatTag(), out + d.offset);
        continue;
      }
    }
    a.store(of_a, out);
    b.store(of_b, out);
    c.store(of_c, out);
    d.store(of_d, out);
  }
  for_each_vector(i, count, [&](auto at) HWY_ATTR { at.store(value(at), out); });
}

struct Sum {
  static constexpr float identity = 0;
  static HWY_INLINE Floats fold(Floats a, Floats b) { return a + b; }
  static HWY_INLINE float across(Floats values) { return hn::ReduceSum(FloatTag(), values); }
};

// What it makes of a NaN depends on the processor.
struct QuickMax {
  static constexpr float identity = -std::numeric_limits<float>::infinity();
  static HWY_INLINE Floats fold(Floats a, Floats b) { return hn::Max(a, b); }
  static HWY_INLINE float across(Floats values) { return hn::ReduceMax(FloatTag(), values); }
};

// A NaN wins.
struct Max {
  static constexpr float identity = QuickMax::identity;
  static HWY_INLINE Floats fold(Floats a, Floats b) {
    return hn::IfThenElse(hn::Or(b > a, hn::IsNaN(b)), b, a);
  }
  static HWY_INLINE float across(Floats values) {
    const bool has_nan = !hn::AllFalse(FloatTag(), hn::IsNaN(values));
    return has_nan ? std::numeric_limits<float>::quiet_NaN() : QuickMax::across(values);
  }
};

// Folds value(place) over [begin, end) into one vector.
template <class Fold, class Value>
HWY_INLINE Floats fold_lanes(int64_t begin, int64_t end, const Value& value) {
  const Floats identity = splat(Fold::identity);
  Floats a = identity, b = identity, c = identity, d = identity;
  for (; begin + 4 * lanes <= end; begin += 4 * lanes) {
    a = Fold::fold(a, value(Whole{begin}));
    b = Fold::fold(b, value(Whole{begin + lanes}));
    c = Fold::fold(c, value(Whole{begin + 2 * lanes}));
    d = Fold::fold(d, value(Whole{begin + 3 * lanes}));
  }
  for_each_vector(begin, end,
                  [&](auto at) HWY_ATTR { a = Fold::fold(a, at.pad(value(at), identity)); });
  return Fold::fold(Fold::fold(a, b), Fold::fold(c, d));
}

template <class Fold, class Value>
HWY_INLINE float fold_of(int64_t count, const Value& value) {
  return Fold::across(fold_lanes<Fold>(0, count, value));
}

// A sum whose rounding error does not grow with its length, for blocks add up as doubles.
template <class Value>
HWY_INLINE float sum_of(int64_t count, const Value& value) {
  constexpr int64_t block = 512 * lanes;
  double total = 0;
  for (int64_t i = 0; i < count; i += block) {
    total += Sum::across(fold_lanes<Sum>(i, std::min(i + block, count), value));
  }
  return static_cast<float>(total);
}

}  // namespace opdock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
