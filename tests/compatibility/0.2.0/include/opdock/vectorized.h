// Compiles a loop for AVX-512, for AVX2 and for any processor, and runs the best that this one has.
//
//   ctx.parallel_for(x.numel(), [&](int64_t begin, int64_t end) {
//     opdock::vectorized([=] {
//       for (int64_t i = begin; i < end; ++i) out[i] = opdock::math::tanh(x[i]);
//     });
//   });
//
// Define OPDOCK_VECTOR_BITS as 256 or 128 to leave out the wider versions.
#pragma once

#include <opdock/math.h>

#ifndef OPDOCK_VECTOR_BITS
#define OPDOCK_VECTOR_BITS 512
#endif

// Everything that such a function calls is compiled into it, for its instructions. At -O2 GCC would
// vectorise only loops of a known length.
#ifdef __clang__
#define OPDOCK_VECTOR_CODE __attribute__((flatten, noinline))
#define OPDOCK_WIDE_VECTORS __attribute__((min_vector_width(512)))
#define OPDOCK_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define OPDOCK_VECTOR_CODE \
  __attribute__((flatten, noinline, optimize("tree-vectorize", "vect-cost-model=dynamic")))
#define OPDOCK_WIDE_VECTORS __attribute__((target("prefer-vector-width=512")))
// Put it before a loop in which no pass writes what another reads.
#define OPDOCK_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace opdock {
namespace detail {

// 512, 256 or 128.
inline int vector_bits() {
#ifdef __x86_64__
  if (OPDOCK_VECTOR_BITS < 256 || !__builtin_cpu_supports("avx2") ||
      !__builtin_cpu_supports("fma")) {
    return 128;
  }
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return OPDOCK_VECTOR_BITS >= 512 && has_avx512 ? 512 : 256;
#else
  return 128;
#endif
}

template <class Body>
OPDOCK_VECTOR_CODE void run_anywhere(const Body& given) {
  // No store of the loop's can change a copy, so what the body has captured stays in registers.
  const Body body = given;
  body();
}

#ifdef __x86_64__
template <class Body>
OPDOCK_VECTOR_CODE __attribute__((target("avx2,fma"))) void run_with_avx2(const Body& given) {
  const Body body = given;
  body();
}

template <class Body>
OPDOCK_VECTOR_CODE OPDOCK_WIDE_VECTORS
    __attribute__((target("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl"))) void
    run_with_avx512(const Body& given) {
  const Body body = given;
  body();
}
#endif

}  // namespace detail

// Calls body(). Its loops are vectorised if they have no branch, and call only opdock::math and
// functions marked OPDOCK_INLINE. The versions may differ in the last bit, by fused multiply-adds.
template <class Body>
void vectorized(const Body& body) {
#ifdef __x86_64__
  if constexpr (OPDOCK_VECTOR_BITS >= 512) {
    if (detail::vector_bits() == 512) return detail::run_with_avx512(body);
  }
  if constexpr (OPDOCK_VECTOR_BITS >= 256) {
    if (detail::vector_bits() == 256) return detail::run_with_avx2(body);
  }
#endif
  detail::run_anywhere(body);
}

}  // namespace opdock
