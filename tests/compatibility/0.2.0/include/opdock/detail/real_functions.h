// The functions of <opdock/math.h> on float and double. None has a branch, a table or a call, so a
// loop over them can be vectorised. The polynomials are minimax fits.
#pragma once

#include <opdock/float16.h>

#include <cmath>
#include <cstddef>
#include <cstdint>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "opdock::math needs exact rounding, NaN and infinities: leave out -ffast-math and -Ofast"
#endif

// For a function that a vectorised loop calls, on the CPU or the GPU.
#define OPDOCK_INLINE OPDOCK_HOST_DEVICE inline __attribute__((always_inline))

namespace opdock::detail {

template <class T>
struct Format;
template <>
struct Format<float> {
  using Bits = uint32_t;
  static constexpr int fraction = 23;
  static constexpr Bits bias = 127;
  static constexpr float least_normal = 0x1p-126F;
};
template <>
struct Format<double> {
  using Bits = uint64_t;
  static constexpr int fraction = 52;
  static constexpr Bits bias = 1023;
  static constexpr double least_normal = 0x1p-1022;
};

template <class T>
using BitsOf = typename Format<T>::Bits;
template <class T>
constexpr bool is_single = sizeof(T) == 4;

template <class To, class From>
OPDOCK_INLINE To same_bits(From from) {
#ifdef __CUDA_ARCH__
  return bit_cast<To>(from);
#else
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
#endif
}
template <class T>
OPDOCK_INLINE BitsOf<T> bits_of(T x) {
  return same_bits<BitsOf<T>>(x);
}

// With `?:` the compiler may move the work for each side into a branch, and then can't vectorise.
template <class T>
OPDOCK_INLINE T choose(bool condition, T a, T b) {
#ifdef __CUDA_ARCH__
  return condition ? a : b;
#else
  const BitsOf<T> mask = -BitsOf<T>{condition};
  return same_bits<T>((bits_of(a) & mask) | (bits_of(b) & ~mask));
#endif
}

template <class T>
OPDOCK_INLINE T magnitude(T x) {
  if constexpr (is_single<T>) {
    return fabsf(x);
  } else {
    return fabs(x);
  }
}

template <class T>
OPDOCK_INLINE bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

// `x` must not be negative.
template <class T>
OPDOCK_INLINE T with_sign_of(T x, T sign) {
  return same_bits<T>(bits_of(x) | (bits_of(sign) & bits_of(T{-0.0})));
}

// The coefficients start with the constant.
template <class T>
OPDOCK_INLINE T polynomial(T /*x*/, double last) {
  return static_cast<T>(last);
}
template <class T, class... Rest>
OPDOCK_INLINE T polynomial(T x, double first, Rest... rest) {
  return static_cast<T>(first) + x * polynomial(x, rest...);
}

// A number whose last bit stands for 1. Adding it rounds to an integer, which the low bits hold.
template <class T>
constexpr T rounder = is_single<T> ? 0x1.8p23 : 0x1.8p52;

// The first has so few bits that its product with an exponent is exact.
template <class T>
constexpr T ln2_high = is_single<T> ? 0x1.62e4p-1 : 0x1.62e42feep-1;
template <class T>
constexpr T ln2_low = is_single<T> ? 0x1.7f7d1cf79abcap-20 : 0x1.a39ef35793c76p-33;

// e^x is (1 + rest) * 2^n, where n wraps around if it is negative.
template <class T>
struct Exponential {
  T rest;
  BitsOf<T> n;
};

// Beyond it e^x is infinite, and e^-x is 0.
template <class T>
constexpr T exp_limit = is_single<T> ? 105 : 746;

template <class T>
OPDOCK_INLINE T power_of_two(BitsOf<T> n) {
  return same_bits<T>((n + Format<T>::bias) << Format<T>::fraction);
}

// `x` must be within the limit.
template <class T>
OPDOCK_INLINE Exponential<T> exponential(T x) {
  const T shifted = x * static_cast<T>(0x1.71547652b82fep0) + rounder<T>;
  const T n = shifted - rounder<T>;
  const T r = x - n * ln2_high<T> - n * ln2_low<T>;
  T tail;
  if constexpr (is_single<T>) {
    tail = polynomial(r, 0.5, 0.166665375, 0.0416662656, 0.00836725067, 0.00139475311);
  } else {
    tail = polynomial(r, 0.5, 0.16666666666666677, 0.041666666666666706, 0.00833333333332065,
                      0.0013888888888865093, 0.00019841269888901965, 2.4801587364015544e-05,
                      2.7557241155916255e-06, 2.755723980054245e-07, 2.511018146442351e-08,
                      2.092535705048139e-09);
  }
  return {r + r * r * tail, bits_of(shifted) - bits_of(rounder<T>)};
}

// With two factors for 2^n, the largest and the subnormal results come out right.
template <class T>
OPDOCK_INLINE T exp_of(T x) {
  const Exponential<T> e =
      exponential(choose(magnitude(x) > exp_limit<T>, with_sign_of(exp_limit<T>, x), x));
  const BitsOf<T> half = ((e.n + 2048) >> 1) - 1024;
  return (1 + e.rest) * power_of_two<T>(half) * power_of_two<T>(e.n - half);
}

// e^-|x|, in fewer steps.
template <class T>
OPDOCK_INLINE T decay_of(T x) {
  const Exponential<T> e =
      exponential(-choose(magnitude(x) > exp_limit<T>, exp_limit<T>, magnitude(x)));
  const T scale = power_of_two<T>(e.n + 64);
  return (e.rest * scale + scale) * T{0x1p-64};
}

// For an x from -80 to 80.
template <class T>
OPDOCK_INLINE T moderate_expm1_of(T x) {
  const Exponential<T> e = exponential(x);
  const T scale = power_of_two<T>(e.n);
  return e.rest * scale + (scale - 1);
}

template <class T>
OPDOCK_INLINE T expm1_of(T x) {
  const T result = choose(magnitude(x) > 40, exp_of(x) - 1, moderate_expm1_of(x));
  return choose(x == 0, x, result);
}

// x is m * 2^n with m near 1, and log(m) is 2 * atanh((m - 1) / (m + 1)).
template <class T>
OPDOCK_INLINE T log_of(T x) {
  using Bits = BitsOf<T>;
  constexpr int fraction = Format<T>::fraction;
  const bool is_subnormal = x < Format<T>::least_normal;
  const T normal = x * choose(is_subnormal, T{0x1p60}, T{1});
  const Bits from = bits_of(static_cast<T>(0x1.6a09e667f3bcdp-1));
  const Bits moved = bits_of(normal) + (bits_of(T{1}) - from);
  const T n = same_bits<T>(bits_of(rounder<T>) + (moved >> fraction)) -
              (rounder<T> + Format<T>::bias + choose(is_subnormal, T{60}, T{0}));
  const T f = same_bits<T>((moved & ((Bits{1} << fraction) - 1)) + from) - 1;
  const T s = f / (2 + f);
  const T z = s * s;
  T tail;
  if constexpr (is_single<T>) {
    tail = polynomial(z, 0.666667819, 0.399770766, 0.298852742);
  } else {
    tail = polynomial(z, 0.666666666666674, 0.39999999999377756, 0.28571428751343214,
                      0.22222197583825617, 0.18183619148344687, 0.15312566223757784,
                      0.14811573297999492);
  }
  const T result = n * ln2_high<T> + (f - (s * (f - z * tail) - n * ln2_low<T>));
  const T special = choose(x == 0, -T{INFINITY}, choose(x < 0, T{NAN}, x));
  return choose((x > 0) & (x < T{INFINITY}), result, special);
}

// The second term makes up for the rounding of 1 + x.
template <class T>
OPDOCK_INLINE T log1p_of(T x) {
  const T sum = 1 + x;
  const T correction = choose((sum > 0) & (sum < T{0x1p60}), (x - (sum - 1)) / sum, T{0});
  return choose(x == 0, x, log_of(sum) + correction);
}

template <class T>
OPDOCK_INLINE T tanh_of(T x) {
  const T t = moderate_expm1_of(-2 * choose(magnitude(x) > 20, T{20}, magnitude(x)));
  return with_sign_of(magnitude(t / (t + 2)), x);
}

// sigmoid(x) and sigmoid(-x) share all but their last step.
template <class T>
OPDOCK_INLINE T sigmoid_of(T x) {
  const T small = decay_of(x);
  const T upper = 1 / (1 + small);
  return choose(x < 0, small, T{1}) * upper;
}

// By Newton's method for 1 / sqrt(x), from a guess that halves the exponent. The instruction can't
// be used, since the compiler must then be ready to set errno.
template <class T>
OPDOCK_INLINE T sqrt_of(T x) {
  const bool is_small = x < T{0x1p-100};
  const T normal = x * choose(is_small, T{0x1p120}, T{1});
  constexpr auto guess = static_cast<BitsOf<T>>(is_single<T> ? 0x5f376000 : 0x5fe6ec0000000000);
  T y = same_bits<T>(guess - (bits_of(normal) >> 1));
  y = y * (T{1.5} - T{0.5} * (normal * y) * y);
  y = y * (T{1.5} - T{0.5} * (normal * y) * y);
  if constexpr (!is_single<T>) y = y * (T{1.5} - T{0.5} * (normal * y) * y);
  y = y + y * (T{0.5} - T{0.5} * (normal * y) * y);
  const T rough = normal * y;
  const T root = rough + (T{0.25} * normal - T{0.25} * rough * rough) * (2 * y);
  return choose((x > 0) & (x < T{INFINITY}), root * choose(is_small, T{0x1p-60}, T{1}),
                choose(x < 0, T{NAN}, x));
}

// Beyond 1, erf(x) is 1 - exp(a polynomial).
OPDOCK_INLINE float erf_of(float x) {
  const float t = choose(magnitude(x) > 4, 4.0F, magnitude(x));
  const float near = t + t * polynomial(t * t, 0.128379166, -0.37612626, 0.112836003, -0.0268544424,
                                        0.00518953241, -0.000802081719, 7.88903853e-05);
  const float far =
      -moderate_expm1_of(polynomial(t - 1, -1.84960556, -2.63896608, -0.843127489, -0.041458711,
                                    0.00981079787, -0.00176059897, 0.000166701633));
  return with_sign_of(magnitude(choose(t < 1, near, far)), x);
}

// x less the nearest integer, for any x that is not negative.
OPDOCK_INLINE double off_integer(double x) {
  return choose(x < 0x1p52, x - ((x + 0x1p52) - 0x1p52), 0 * x);
}

// The angle |x| in turns, less whole turns. Each part of 1 / (2 pi) has 29 bits, so its product
// with a float is exact, and together they are enough for the largest float.
OPDOCK_INLINE double turns_of(float x) {
  const double t = magnitude(x);
  // These products are small enough to need less care.
  const double fourth = t * 0x1.d1f534d0p-90;
  const double rest = t * 0x1.b81b6c50p-119;
  return off_integer(t * 0x1.45f306d0p-3) + off_integer(t * 0x1.93910540p-32) +
         off_integer(t * 0x1.4fe13ab0p-61) + (fourth - ((fourth + 0x1p52) - 0x1p52)) +
         (rest - ((rest + 0x1p52) - 0x1p52)) + t * (0x1.5993c400p-150 + 0x1.c820ff20p-177);
}

// sin(2 pi t), for any t from -4 to 4.
OPDOCK_INLINE float sine_of_turns(double t) {
  t -= (t + rounder<double>)-rounder<double>;
  const double quarter = choose(magnitude(t) > 0.25, with_sign_of(0.5, t) - t, t);
  const auto r = static_cast<float>(quarter * 0x1.921fb54442d18p2);
  return r + r * (r * r) *
                 polynomial(r * r, -0.166666612, 0.0083330879, -0.000198111084, 2.60892398e-06);
}

OPDOCK_INLINE float sin_of(float x) {
  const float result = sine_of_turns(turns_of(x));
  return same_bits<float>(bits_of(result) ^ (bits_of(x) & bits_of(-0.0F)));
}

OPDOCK_INLINE float cos_of(float x) { return sine_of_turns(turns_of(x) + 0.25); }

// The special cases are those of std::pow.
OPDOCK_INLINE float pow_of(float x, float y) {
  const double size = magnitude(x);
  const auto power = static_cast<float>(exp_of(double{y} * log_of(size)));
  const double whole = choose(magnitude(y) < 0x1p30F, magnitude(y), 0.0F);
  const bool is_whole = off_integer(whole) == 0;
  const bool is_odd = is_whole & (off_integer(0.5 * whole) != 0);
  const float result = choose(is_odd, with_sign_of(magnitude(power), x), power);
  const bool is_one = (y == 0) | (x == 1) | ((x == -1) & (magnitude(y) == INFINITY));
  const bool is_complex = (x < 0) & (x > -INFINITY) & !is_whole;
  return choose(is_one, 1.0F, choose(is_complex, NAN, result));
}

// These four would need tables or a wider type in double, and so are the C library's.
OPDOCK_INLINE double erf_of(double x) { return ::erf(x); }
OPDOCK_INLINE double sin_of(double x) { return ::sin(x); }
OPDOCK_INLINE double cos_of(double x) { return ::cos(x); }
OPDOCK_INLINE double pow_of(double x, double y) { return ::pow(x, y); }

}  // namespace opdock::detail
