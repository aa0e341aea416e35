// Vectors of real or complex elements, and their transposition. Included once for each target.
#if defined(OPDOCK_CPU_CONTRACTION_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OPDOCK_CPU_CONTRACTION_VECTORS_INL_H_
#undef OPDOCK_CPU_CONTRACTION_VECTORS_INL_H_
#else
#define OPDOCK_CPU_CONTRACTION_VECTORS_INL_H_
#endif

#include <hwy/highway.h>
#include <opdock/dtype.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace opdock::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Elements of `Parts` reals each: 1 for real numbers and 2 for complex ones.
template <class RealType, int Parts>
struct Elements {
  using Real = RealType;
  using Tag = hn::ScalableTag<Real>;
  using Vector = hn::Vec<Tag>;
  static constexpr Tag tag{};
  static constexpr int parts = Parts;
  static constexpr int64_t size = sizeof(Real) * Parts;
  static constexpr int64_t vector_size = hn::MaxLanes(tag) * sizeof(Real);
  static constexpr int64_t lanes = vector_size / size;
  // How many fit in 16 bytes, within which shuffles are cheap.
  static constexpr int64_t per_block = 16 / size;

  static HWY_INLINE const Real* reals(const std::byte* p) {
    return reinterpret_cast<const Real*>(p);
  }
  static HWY_INLINE Real* reals(std::byte* p) { return reinterpret_cast<Real*>(p); }

  static HWY_INLINE Vector load(const std::byte* from) { return hn::LoadU(tag, reals(from)); }
  static HWY_INLINE void store(Vector v, std::byte* to) { hn::StoreU(v, tag, reals(to)); }

  // The other lanes are zero.
  static HWY_INLINE Vector load_some(const std::byte* from, int64_t count) {
    return hn::LoadN(tag, reals(from), count * Parts);
  }
  static HWY_INLINE void store_some(Vector v, std::byte* to, int64_t count) {
    hn::StoreN(v, tag, reals(to), count * Parts);
  }

  static HWY_INLINE Vector broadcast(const std::byte* from) {
    if constexpr (Parts == 1) {
      return hn::Set(tag, *reals(from));
    } else if constexpr (size == 16) {
      return hn::LoadDup128(tag, reals(from));
    } else {
      double both = 0;
      std::memcpy(&both, from, sizeof both);
      return hn::BitCast(tag, hn::Set(hn::ScalableTag<double>(), both));
    }
  }

  // What `conjugated` takes to conjugate, or to change nothing.
  static HWY_INLINE Vector conjugator(bool conjugates) {
    return hn::OddEven(hn::Set(tag, conjugates ? Real{-0.0} : Real{0}), hn::Zero(tag));
  }
  static HWY_INLINE Vector conjugated(Vector v, Vector signs) {
    return Parts == 1 ? v : hn::Xor(v, signs);
  }

  // Adding to this changes nothing, not even the sign of a zero.
  static HWY_INLINE Vector empty_sum() { return hn::Set(tag, Real{-0.0}); }

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
    if constexpr (Parts == 1) {
      return hn::MulAdd(a, b, sum);
    } else {
      return hn::MulComplexAdd(a, b, sum);
    }
  }

  // Transposes each square that the same 16 bytes of `per_block` vectors make.
  static HWY_INLINE void transpose_blocks(Vector (&v)[per_block]) {
    const auto pairs = [](Vector x, Vector y, Vector& lower, Vector& upper) HWY_ATTR {
      const hn::ScalableTag<double> wide;
      lower =
          hn::BitCast(tag, hn::InterleaveLower(wide, hn::BitCast(wide, x), hn::BitCast(wide, y)));
      upper =
          hn::BitCast(tag, hn::InterleaveUpper(wide, hn::BitCast(wide, x), hn::BitCast(wide, y)));
    };
    if constexpr (per_block == 2) {
      pairs(v[0], v[1], v[0], v[1]);
    } else if constexpr (per_block == 4) {
      const Vector upper_01 = hn::InterleaveUpper(tag, v[0], v[1]);
      const Vector upper_23 = hn::InterleaveUpper(tag, v[2], v[3]);
      pairs(hn::InterleaveLower(tag, v[0], v[1]), hn::InterleaveLower(tag, v[2], v[3]), v[0], v[1]);
      pairs(upper_01, upper_23, v[2], v[3]);
    }
  }

  // Reads `count` neighbours from row(lane) for each lane, and writes a vector for each of them.
  // There must be a block or more. A last block overlaps the one before it.
  template <class RowOf>
  static HWY_INLINE void transpose_rows(const RowOf& row, int64_t count, std::byte* to,
                                        int64_t step) {
    for (int64_t next = 0; next < count; next += per_block) {
      const int64_t at = std::min(next, count - per_block);
      Vector v[per_block];
      HWY_UNROLL(4)
      for (int i = 0; i < per_block; ++i) v[i] = load_blocks(tag, row, i, at * size);
      transpose_blocks(v);
      HWY_UNROLL(4)
      for (int i = 0; i < per_block; ++i) store(v[i], to + (at + i) * step);
    }
  }

 private:
  // A block from every `per_block`th row. Loads do the part of a transposition that crosses blocks.
  template <class Part, class RowOf>
  static HWY_INLINE hn::Vec<Part> load_blocks(Part part, const RowOf& row, int64_t first,
                                              int64_t offset) {
    constexpr int64_t blocks = HWY_MAX_LANES_D(Part) * sizeof(Real) / 16;
    if constexpr (blocks == 1) {
      return hn::LoadU(part, reals(row(first) + offset));
    } else {
      const hn::Half<Part> half;
      return hn::Combine(part, load_blocks(half, row, first + blocks / 2 * per_block, offset),
                         load_blocks(half, row, first, offset));
    }
  }
};

// Calls visitor(Elements<...>{}) for float32, float64, complex64 or complex128.
template <class Visitor>
auto visit_elements(DType dtype, const Visitor& visitor) {
  if (dtype == dtype_of<float>()) return visitor(Elements<float, 1>{});
  if (dtype == dtype_of<double>()) return visitor(Elements<double, 1>{});
  if (dtype == dtype_of<Complex64>()) return visitor(Elements<float, 2>{});
  return visitor(Elements<double, 2>{});
}

}  // namespace opdock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
