// What is computed for one element of a formula's op, and of its two backward ops.
#pragma once

#include <opdock/math.h>

namespace opdock::detail {

inline constexpr int most_formula_parameters = 8;

// How a formula is called. Its first `generic` parameters get dual numbers, and the others, which
// have types such as double or bool, get attributes.
struct FormulaParameters {
  int generic;
  int all;
  // A bit for each parameter that is an integer or a bool, and for each of those with 64 bits.
  unsigned integers = 0;
  unsigned wide_integers = 0;
};

// A parameter that has a type gets one of the two.
struct FormulaAttribute {
  double real;
  int64_t integer;
};

template <bool IsInteger>
OPDOCK_INLINE auto value_for(const FormulaAttribute& attribute) {
  if constexpr (IsInteger) {
    return attribute.integer;
  } else {
    return attribute.real;
  }
}

template <int Generic, size_t I>
using TrialArgument = std::conditional_t<(int{I} < Generic), Dual<float, 0>, double>;

template <class Formula, int Generic, size_t... I>
constexpr bool takes(std::index_sequence<I...> /*all*/) {
  return std::is_invocable_v<const Formula&, TrialArgument<Generic, I>...>;
}

// Whether the parameter between the two sequences holds any T, since braces refuse to narrow.
template <class Formula, int Generic, class T, size_t... Before, size_t... After>
constexpr auto holds(std::index_sequence<Before...> /*before*/,
                     std::index_sequence<After...> /*after*/)
    -> decltype(std::declval<const Formula&>()(std::declval<TrialArgument<Generic, Before>>()...,
                                               {std::declval<T>()},
                                               std::declval<TrialArgument<0, After>>()...),
                0U) {
  return 1U << sizeof...(Before);
}
template <class Formula, int Generic, class T, class... Sequences>
constexpr unsigned holds(Sequences... /*sequences*/) {
  return 0;
}

template <class Formula, int Generic, class T, size_t... A>
constexpr unsigned parameters_holding(std::index_sequence<A...> /*typed*/) {
  return (0U | ... |
          holds<Formula, Generic, T>(std::make_index_sequence<Generic + A>(),
                                     std::make_index_sequence<sizeof...(A) - 1 - A>()));
}

// Trying a call with a wrong count compiles nothing. So does trying a dual number for a parameter
// that has a type, which is why the calls with the most dual numbers come first.
template <class Formula, int Generic = 1, int All = 1>
constexpr FormulaParameters find_parameters() {
  if constexpr (All > most_formula_parameters) {
    return {0, 0};
  } else if constexpr (Generic == 0) {
    return find_parameters<Formula, All + 1, All + 1>();
  } else if constexpr (takes<Formula, Generic>(std::make_index_sequence<All>())) {
    constexpr auto typed = std::make_index_sequence<All - Generic>();
    return {Generic, All, parameters_holding<Formula, Generic, bool>(typed),
            parameters_holding<Formula, Generic, int64_t>(typed) |
                parameters_holding<Formula, Generic, uint64_t>(typed)};
  } else {
    return find_parameters<Formula, Generic - 1, All>();
  }
}

// A pass has `inputs` and `outputs`, and run(formula, in, out, attributes) for one element, where
// in(k) reads an input and out(k, value) writes an output. With N generic parameters:
//   order 0   x[N] -> out
//   order 1   x[N], out_grad -> x_grad[N]
//   order 2   x[N], out_grad, x_grad_grad[N] -> x_grad[N], out_grad_grad
template <int Order, unsigned Integers, class Generic, class Typed>
struct PassOf;

template <int Order, unsigned Integers, size_t... I, size_t... A>
struct PassOf<Order, Integers, std::index_sequence<I...>, std::index_sequence<A...>> {
  static constexpr int n = sizeof...(I);
  static constexpr int inputs = Order == 0 ? n : Order == 1 ? n + 1 : 2 * n + 1;
  static constexpr int outputs = Order == 0 ? 1 : Order == 1 ? n : n + 1;

  template <size_t At>
  static constexpr bool is_integer = (Integers >> (n + At) & 1) != 0;

  template <class V>
  static OPDOCK_INLINE Dual<V, n> variable(const V& value, size_t own) {
    return {value, {V(I == own ? 1 : -0.0)...}};
  }

  // nvcc would warn of a lambda, which only the CPU runs. OnDevice checks what a GPU runs.
#ifdef __NVCC__
#pragma nv_exec_check_disable
#endif
  template <class T, class Formula, class Elements>
  static OPDOCK_INLINE
      __attribute__((flatten)) void run(const Formula& formula, const Elements& at,
                                        [[maybe_unused]] const FormulaAttribute* attributes) {
    if constexpr (Order == 0) {
      const Dual<T, 0> y =
          formula(Dual<T, 0>(at.read(I), {})..., value_for<is_integer<A>>(attributes[A])...);
      at.write(0, y.value);
    } else if constexpr (Order == 1) {
      const Dual<T, n> y =
          formula(variable(at.read(I), I)..., value_for<is_integer<A>>(attributes[A])...);
      const T grad = at.read(n);
      (at.write(I, grad * y.slopes[I]), ...);
    } else {
      // The inner numbers carry the slope along x_grad_grad.
      using Inner = Dual<T, 1>;
      const Dual<Inner, n> y = formula(variable(Inner(at.read(I), {at.read(n + 1 + I)}), I)...,
                                       value_for<is_integer<A>>(attributes[A])...);
      const T grad = at.read(n);
      (at.write(I, grad * y.slopes[I].slopes[0]), ...);
      at.write(n, y.value.slopes[0]);
    }
  }
};

template <class Formula, int Order>
using Pass = PassOf<
    Order, find_parameters<Formula>().integers,
    std::make_index_sequence<find_parameters<Formula>().generic>,
    std::make_index_sequence<find_parameters<Formula>().all - find_parameters<Formula>().generic>>;

}  // namespace opdock::detail
