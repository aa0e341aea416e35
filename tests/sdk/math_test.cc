// The bounds that <opdock/math.h> states, against the C library in long double, in each instruction
// set that this processor has.
#include <gtest/gtest.h>
#include <opdock/detail/formula_cpu.h>
#include <opdock/random.h>

#include <bit>
#include <random>
#include <vector>

namespace {

using namespace opdock;

// Special values, any bits, and numbers near 0, near 1 and up to where exp overflows.
template <class T>
std::vector<T> samples(uint64_t seed) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values;
  for (const T value : {T{0}, T{0.5}, T{1}, T{2}, T{3}, T{4}, Limits::infinity(), Limits::max(),
                        Limits::min(), Limits::denorm_min(), Limits::quiet_NaN()}) {
    values.insert(values.end(), {value, -value});
  }
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<T> unit(-1, 1);
  while (values.size() < 20'000) {
    values.insert(values.end(), {std::bit_cast<T>(static_cast<detail::BitsOf<T>>(random())),
                                 unit(random), 1 + unit(random) / 64, 6 * unit(random),
                                 unit(random) * (sizeof(T) == 4 ? 110 : 750)});
  }
  return values;
}

// Infinite if only one of them is NaN or infinite, or if they are zeros of opposite signs.
template <class T>
long double error_in_units(T result, long double exact) {
  using Limits = std::numeric_limits<T>;
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(result) && std::isnan(exact)) return 0;
  if (result == rounded)
    return exact != 0 || std::signbit(result) == std::signbit(exact) ? 0 : INFINITY;
  if (!std::isfinite(result) || !std::isfinite(rounded)) return INFINITY;
  const int exponent = std::max(std::ilogb(rounded), Limits::min_exponent - 1);
  return std::abs(result - exact) / std::ldexp(1.0L, exponent + 1 - Limits::digits);
}

template <class T, class Own, class Exact>
void expect_within(const char* name, double bound, const std::vector<T>& x, const std::vector<T>& y,
                   const Own& own, const Exact& exact) {
  std::vector<T> results(x.size());
  const auto loop = [=, count = x.size(), x = x.data(), y = y.data(), to = results.data()] {
    for (size_t i = 0; i < count; ++i) to[i] = own(x[i], y[i]);
  };
  const auto check = [&](const char* set) {
    long double worst = 0;
    size_t at = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      const long double error = error_in_units(results[i], exact(x[i], y[i]));
      if (error > worst) worst = error, at = i;
    }
    EXPECT_LE(worst, bound) << name << '(' << x[at] << ", " << y[at] << ") is " << results[at]
                            << " with " << set << " and " << sizeof(T) << " bytes";
  };
  detail::run_anywhere(loop);
  check("any instructions");
#ifdef __x86_64__
  if (detail::vector_bits() < 256) return;
  detail::run_with_avx2(loop);
  check("AVX2");
  if (detail::vector_bits() < 512) return;
  detail::run_with_avx512(loop);
  check("AVX-512");
#endif
}

template <class T>
class Math : public testing::Test {};
using RealTypes = testing::Types<float, double>;
TYPED_TEST_SUITE(Math, RealTypes);

TYPED_TEST(Math, EachFunctionKeepsItsBound) {
  using T = TypeParam;
  const std::vector<T> values = samples<T>(1);
#define EXPECT_BOUND(name, bound, exact)                                  \
  expect_within(                                                          \
      #name, bound, values, values, [](T x, T) { return math::name(x); }, \
      [](long double x, long double) { return exact; })
  EXPECT_BOUND(sqrt, 1, std::sqrt(x));
  EXPECT_BOUND(exp, 2, std::exp(x));
  EXPECT_BOUND(log, 2, std::log(x));
  EXPECT_BOUND(log1p, 2, std::log1p(x));
  EXPECT_BOUND(rsqrt, 3, 1 / std::sqrt(x));
  EXPECT_BOUND(erf, 2, std::erf(x));
  EXPECT_BOUND(expm1, 3, std::expm1(x));
  EXPECT_BOUND(sin, 3, std::sin(x));
  EXPECT_BOUND(cos, 3, std::cos(x));
  EXPECT_BOUND(tanh, 4, std::tanh(x));
  EXPECT_BOUND(sigmoid, 4, 1 / (1 + std::exp(-x)));
  EXPECT_BOUND(softplus, 4, std::log1p(std::exp(-std::abs(x))) + (x > 0 ? x : 0));
  EXPECT_BOUND(relu, 0, x <= 0 ? 0 : x);
  EXPECT_BOUND(abs, 0, std::abs(x));
}

TYPED_TEST(Math, ClampPassesNanOnAndPrefersItsUpperBound) {
  const TypeParam one = 1;
  const TypeParam nan = NAN;
  EXPECT_EQ(math::clamp(one, 2, 3), 2);
  EXPECT_EQ(math::clamp(one, -1, 0), 0);
  EXPECT_EQ(math::clamp(one, 3, 2), 2);
  EXPECT_TRUE(std::isnan(math::clamp(nan, 3, 2)));
  EXPECT_TRUE(std::isnan(math::clamp(one, nan, 0)));
  EXPECT_TRUE(std::isnan(math::clamp(one, 2, nan)));
}

TYPED_TEST(Math, FunctionsOfTwoKeepTheirBoundsAndPassNanOn) {
  using T = TypeParam;
  std::vector<T> x = samples<T>(2);
  std::vector<T> y = samples<T>(3);
  constexpr size_t special = 22;
  for (size_t i = 0; i < special * special; ++i) {
    x.push_back(x[i / special]);
    y.push_back(y[i % special]);
  }
  using Wider = long double;
  expect_within(
      "pow", 1, x, y, [](T a, T b) { return math::pow(a, b); },
      [](Wider a, Wider b) { return std::pow(a, b); });
  // Adding 0 makes the two zeros one.
  expect_within(
      "max", 0, x, y, [](T a, T b) { return math::max(a, b) + 0; },
      [](Wider a, Wider b) { return std::isnan(b) ? b : std::max(a, b) + 0; });
  expect_within(
      "min", 0, x, y, [](T a, T b) { return math::min(a, b) + 0; },
      [](Wider a, Wider b) { return std::isnan(b) ? b : std::min(a, b) + 0; });
}

template <class Half>
void expect_same_conversions() {
  std::vector<float> values = samples<float>(4);
  for (uint32_t bits = 0; bits < 65536; ++bits) {
    const auto half = std::bit_cast<Half>(static_cast<uint16_t>(bits));
    const float next = std::bit_cast<Half>(static_cast<uint16_t>(bits + 1));
    ASSERT_EQ(error_in_units(detail::widened(half), float{half}), 0) << bits;
    values.insert(values.end(), {half, float{half} / 2 + next / 2, 65520});
  }
  std::vector<Half> narrowed(values.size());
  detail::narrow_run(values.data(), narrowed.data(), std::ssize(values));
  for (size_t i = 0; i < values.size(); ++i) {
    ASSERT_EQ(error_in_units<float>(narrowed[i], float{Half(values[i])}), 0) << values[i];
  }
}

TEST(Formulas, ConvertAsThe16BitTypesDo) {
  expect_same_conversions<Float16>();
  expect_same_conversions<BFloat16>();
}

// The known answers that the generator's authors publish.
TEST(Philox, GivesThePublishedWords) {
  const auto words = [](uint64_t seed, uint64_t stream, uint64_t index) {
    return std::bit_cast<std::array<uint32_t, 4>>(Philox(seed, stream).words(index));
  };
  using Words = std::array<uint32_t, 4>;
  EXPECT_EQ(words(0, 0, 0), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(words(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(Philox, HasTheMomentsOfItsDistributions) {
  constexpr int count = 100'000;
  double uniform = 0;
  double normal = 0;
  double squares = 0;
  for (int i = 0; i < count; ++i) {
    uniform += Philox(7).uniform(i);
    normal += Philox(7).normal(i);
    squares += std::pow(Philox(7).normal(i), 2);
  }
  EXPECT_NEAR(uniform / count, 0.5, 0.005);
  EXPECT_NEAR(normal / count, 0, 0.015);
  EXPECT_NEAR(squares / count, 1, 0.02);
}

}  // namespace
