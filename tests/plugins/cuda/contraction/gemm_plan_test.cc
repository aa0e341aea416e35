// Carries out plans with a textbook GEMM, and compares with the definition of a contraction.
#include "cuda/contraction/gemm_plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <random>

namespace opdock::cuda {
namespace {

using einsum::Axis;
using einsum::Contraction;
using Side = int64_t Axis::*;

constexpr Arithmetic single{4, 25e12};

// A complex number with whole parts, so that sums are exact in any order.
struct Number {
  int real = 0;
  int imaginary = 0;

  bool operator==(const Number&) const = default;
  Number conjugated(bool is_wanted) const { return {real, is_wanted ? -imaginary : imaginary}; }
  void add_product(Number a, Number b) {
    real += a.real * b.real - a.imaginary * b.imaginary;
    imaginary += a.real * b.imaginary + a.imaginary * b.real;
  }
};

// Just the memory that one tensor of a contraction reaches. Any other index throws.
struct Memory {
  Memory(const Contraction& step, Side side) {
    int64_t size = 1;
    for (const Axis& axis : step.axes) {
      size += (axis.size - 1) * std::abs(axis.*side);
      origin += (axis.size - 1) * std::max<int64_t>(-(axis.*side), 0);
    }
    numbers.resize(size);
  }

  Number& operator[](int64_t offset) { return numbers.at(origin + offset); }

  int64_t origin = 0;
  std::vector<Number> numbers;
};

template <class Body>
void for_each_position(const std::vector<Axis>& axes, const Body& body, size_t depth = 0,
                       Axis at = {}) {
  if (depth == axes.size()) return body(at);
  const Axis& axis = axes[depth];
  for (int64_t i = 0; i < axis.size; ++i) {
    for_each_position(axes, body, depth + 1,
                      {1, at.a + i * axis.a, at.b + i * axis.b, at.c + i * axis.c});
  }
}

Memory by_definition(const Contraction& step, Memory& a, Memory& b) {
  Memory c(step, &Axis::c);
  for_each_position(step.axes, [&](const Axis& at) {
    c[at.c].add_product(a[at.a].conjugated(step.conjugate_a), b[at.b].conjugated(step.conjugate_b));
  });
  return c;
}

Memory copied(const Contraction& copy, Memory& from) {
  Memory to(copy, &Axis::c);
  for_each_position(copy.axes, [&](const Axis& at) { to[at.c] = from[at.a]; });
  return to;
}

Number element(Memory& memory, const Matrix& matrix, int64_t first, int64_t row, int64_t column) {
  if (matrix.transform != Transform::none) std::swap(row, column);
  return memory[first + row + column * matrix.leading].conjugated(matrix.transform ==
                                                                  Transform::adjoint);
}

void multiply(const Gemm& gemm, Memory& a, Memory& b, Memory& c, const Axis& first) {
  for (int64_t j = 0; j < gemm.n; ++j) {
    for (int64_t i = 0; i < gemm.m; ++i) {
      Number sum;
      for (int64_t k = 0; k < gemm.k; ++k) {
        sum.add_product(element(a, gemm.a, first.a, i, k), element(b, gemm.b, first.b, k, j));
      }
      c[first.c + i + j * gemm.c.leading] = sum;
    }
  }
}

Memory by_plan(const Contraction& step, const GemmPlan& plan, Memory a, Memory b) {
  if (plan.is_swapped) std::swap(a, b);
  if (plan.copy_a) a = copied(*plan.copy_a, a);
  if (plan.copy_b) b = copied(*plan.copy_b, b);
  Memory c = plan.copy_c ? Memory(*plan.copy_c, &Axis::a) : Memory(step, &Axis::c);
  const Gemm& gemm = plan.gemm;
  std::vector<Axis> calls = plan.loops;
  calls.push_back({gemm.batch, gemm.a.batch_stride, gemm.b.batch_stride, gemm.c.batch_stride});
  for_each_position(calls, [&](const Axis& first) { multiply(gemm, a, b, c, first); });
  return plan.copy_c ? copied(*plan.copy_c, c) : c;
}

bool is_legal(const Matrix& matrix, int64_t rows, int64_t columns) {
  return matrix.batch_stride >= 0 &&
         matrix.leading >= (matrix.transform == Transform::none ? rows : columns);
}

// With an axis or more for each of m, n and k. An operand's axes lie in any order, and may have
// gaps, run backwards or overlap.
Contraction random_product(std::mt19937& random) {
  constexpr Axis roles[] = {{0, 1, 0, 1}, {0, 0, 1, 1}, {0, 1, 1, 0}, {0, 1, 1, 1}, {0, 0, 0, 1}};
  Contraction step{{roles, roles + 3}, true, random() % 5 == 0, random() % 3 == 0};
  for (int more = random() % 4; more > 0; --more) step.axes.push_back(roles[random() % 5]);
  for (Axis& axis : step.axes) axis.size = 2 + random() % 2;
  for (const Side side : {&Axis::a, &Axis::b, &Axis::c}) {
    if (random() % 4 != 0) std::ranges::shuffle(step.axes, random);
    int64_t stride = 1;
    for (Axis& axis : step.axes) {
      if (axis.*side == 0) continue;
      const unsigned oddity = side == &Axis::c ? 3 : random() % 16;
      axis.*side = stride * (oddity == 0 ? -1 : oddity == 1 ? 2 : 1);
      if (oddity != 2) stride = std::abs(axis.*side) * axis.size;
    }
  }
  return step.simplified();
}

TEST(GemmPlan, EveryPlanOfARandomProductIsLegalAndGivesItsResult) {
  std::mt19937 random(1);
  int with_loops = 0;
  int with_no_copy = 0;
  for (int round = 0; round < 600; ++round) {
    const Contraction step = random_product(random);
    Memory a(step, &Axis::a);
    Memory b(step, &Axis::b);
    for (Memory* operand : {&a, &b}) {
      for (Number& number : operand->numbers) {
        number = {static_cast<int>(random() % 99), static_cast<int>(random() % 99)};
      }
    }
    const Memory expected = by_definition(step, a, b);
    const std::vector<GemmPlan> plans = plan_gemms(step, single);
    ASSERT_FALSE(plans.empty()) << "in round " << round;
    for (const GemmPlan& plan : plans) {
      const auto& [m, n, k, batch, of_a, of_b, of_c] = plan.gemm;
      ASSERT_TRUE(is_legal(of_a, m, k) && is_legal(of_b, k, n) && is_legal(of_c, m, n) &&
                  of_c.transform == Transform::none)
          << "in round " << round;
      ASSERT_TRUE(by_plan(step, plan, a, b).numbers == expected.numbers) << "in round " << round;
      with_loops += plan.loops.empty() ? 0 : 1;
      with_no_copy += plan.copy_a || plan.copy_b || plan.copy_c ? 0 : 1;
    }
  }
  EXPECT_GT(with_loops, 100);
  EXPECT_GT(with_no_copy, 100);
}

TEST(GemmPlan, RowMajorMatricesAreMultipliedInTheOtherOrder) {
  const Contraction step{{{300, 500, 0, 400}, {400, 0, 1, 1}, {500, 1, 400, 0}}, true};
  const GemmPlan plan = plan_gemms(step, single).at(0);
  EXPECT_TRUE(plan.is_swapped);
  EXPECT_FALSE(plan.copy_a || plan.copy_b || plan.copy_c);
  const auto& [m, n, k, batch, a, b, c] = plan.gemm;
  EXPECT_EQ((std::vector{m, n, k, batch, a.leading, b.leading, c.leading}),
            (std::vector<int64_t>{400, 300, 500, 1, 400, 500, 400}));
  EXPECT_TRUE(a.transform == Transform::none && b.transform == Transform::none);
}

TEST(GemmPlan, ALeadingDimensionPast31BitsTakesACopy) {
  const Contraction step{{{64, int64_t{1} << 31, 0, 64}, {64, 0, 1, 1}, {64, 1, 64, 0}}, true};
  for (const GemmPlan& plan : plan_gemms(step, single)) {
    EXPECT_TRUE(plan.is_swapped ? plan.copy_b : plan.copy_a);
  }
}

TEST(GemmPlan, ThereIsNoneForAVectorOrForASumThatOneOperandLacks) {
  EXPECT_TRUE(plan_gemms({{{64, 64, 0, 1}, {64, 1, 1, 0}}, true}, single).empty());
  EXPECT_TRUE(plan_gemms({{{64, 64, 0, 64}, {64, 0, 1, 1}, {64, 1, 0, 0}}, true}, single).empty());
}

}  // namespace
}  // namespace opdock::cuda
