// The two 16-bit floats. They only store: arithmetic on them is done in float. A number of any type
// converts to the nearest of them, with ties to even.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

// Marks a function that nvcc compiles for the GPU too.
#ifdef __CUDACC__
#define OPDOCK_HOST_DEVICE __host__ __device__
#else
#define OPDOCK_HOST_DEVICE
#endif

namespace opdock {
namespace detail {

template <class To, class From>
OPDOCK_HOST_DEVICE To bit_cast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// value / 2^shift, rounded to the nearest, with ties to even.
OPDOCK_HOST_DEVICE constexpr uint32_t shift_rounded(uint32_t value, uint32_t shift) {
  const uint32_t is_odd = (value >> shift) & 1U;
  return (value + (1U << (shift - 1)) - 1 + is_odd) >> shift;
}

// The value itself if a float holds it, and otherwise the neighbouring float whose last bit is 1.
// That bit keeps a value just beside a 16-bit tie off the tie, so a second rounding does no harm.
template <class T>
OPDOCK_HOST_DEVICE float round_to_odd(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    const auto nearest = static_cast<float>(value);
    if (nearest == value) return nearest;
    const bool went_outward = value > 0 ? nearest > value : nearest < value;
    return bit_cast<float>((bit_cast<uint32_t>(nearest) - (went_outward ? 1U : 0U)) | 1U);
  } else if constexpr (sizeof(T) == 8) {
    // Where a double can't hold the integer, its lowest 12 bits count only as zero or not.
    const T low = value & 0xfff;
    const bool fits = value / (T{1} << 53) == 0 || low == 0;
    return round_to_odd(static_cast<double>(fits ? value : value - low + 0x800));
  } else {
    return round_to_odd(static_cast<double>(value));
  }
}

}  // namespace detail

// IEEE binary16: 5 bits of exponent and 10 of fraction.
struct Float16 {
  uint16_t bits;

  Float16() = default;
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  OPDOCK_HOST_DEVICE Float16(T value) : Float16(detail::round_to_odd(value)) {}
  OPDOCK_HOST_DEVICE Float16(float value) {
#ifdef __CUDA_ARCH__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const auto single = detail::bit_cast<uint32_t>(value);
    bits = static_cast<uint16_t>(((single >> 16) & 0x8000U) | narrow(single & 0x7fffffffU));
#endif
  }

  OPDOCK_HOST_DEVICE operator float() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const uint32_t sign = (bits & 0x8000U) << 16;
    const uint32_t magnitude = bits & 0x7fffU;
    uint32_t single = (magnitude << 13) + bias_difference;
    if (magnitude >= infinity) {
      single |= 0x7f800000U;
    } else if (magnitude < 0x400U) {
      single = detail::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    }
    return detail::bit_cast<float>(sign | single);
#endif
  }

 private:
  static constexpr uint32_t infinity = 0x7c00;
  static constexpr uint32_t bias_difference = (127U - 15U) << 23;

  static constexpr uint32_t narrow(uint32_t magnitude) {
    if (magnitude > 0x7f800000U) return infinity | 0x200U;
    const uint32_t exponent = magnitude >> 23;
    if (exponent > 127 + 15) return infinity;
    if (exponent >= 127 - 14) return detail::shift_rounded(magnitude - bias_difference, 13);
    if (exponent < 127 - 25) return 0;
    return detail::shift_rounded((magnitude & 0x7fffffU) | 0x800000U, 126 - exponent);
  }
};

// The upper half of a float: 8 bits of exponent and 7 of fraction.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  OPDOCK_HOST_DEVICE BFloat16(T value) : BFloat16(detail::round_to_odd(value)) {}
  OPDOCK_HOST_DEVICE BFloat16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const auto single = detail::bit_cast<uint32_t>(value);
    // Rounding could turn a NaN into an infinity.
    const bool is_nan = (single & 0x7fffffffU) > 0x7f800000U;
    bits =
        static_cast<uint16_t>(is_nan ? (single >> 16) | 0x40U : detail::shift_rounded(single, 16));
#endif
  }

  OPDOCK_HOST_DEVICE operator float() const {
    return detail::bit_cast<float>(static_cast<uint32_t>(bits) << 16);
  }
};

}  // namespace opdock
