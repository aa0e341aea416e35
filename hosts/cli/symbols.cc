#include "hosts/cli/symbols.h"

#include <opdock/error.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <ranges>

namespace opdock::cli {
namespace {

using Monomial = std::multiset<std::string>;
using Polynomial = std::map<Monomial, int64_t>;

// total += a * b. Gives false if that overflows.
bool add_product(Polynomial& total, const Polynomial& a, const Polynomial& b) {
  for (const auto& [left, p] : a) {
    for (const auto& [right, q] : b) {
      Monomial monomial = left;
      monomial.insert(right.begin(), right.end());
      int64_t product = 0;
      int64_t& sum = total[monomial];
      if (__builtin_mul_overflow(p, q, &product) || __builtin_add_overflow(sum, product, &sum)) {
        return false;
      }
    }
  }
  return true;
}

// Nothing unless the divisor is one term that divides each of the dividend's.
std::optional<Polynomial> divide_exactly(const Polynomial& dividend, const Polynomial& divisor) {
  if (divisor.size() != 1) return std::nullopt;
  const auto& [variables, factor] = *divisor.begin();
  Polynomial quotient;
  for (const auto& [monomial, coefficient] : dividend) {
    if (coefficient % factor != 0 || !std::ranges::includes(monomial, variables)) return {};
    Monomial rest;
    std::ranges::set_difference(monomial, variables, std::inserter(rest, rest.end()));
    quotient[rest] = coefficient / factor;
  }
  return quotient;
}

}  // namespace

Symbols::Symbols() : OpdockSymbols{sizeof(OpdockSymbols), this} {
  apply = [](void* self, int32_t operation, int64_t a, int64_t b) {
    return static_cast<Symbols*>(self)->compute(operation, a, b);
  };
  equal = [](void* self, int64_t a, int64_t b) -> int32_t {
    const auto variable_part = [&](int64_t size) {
      Polynomial polynomial = static_cast<Symbols*>(self)->decode(size);
      polynomial.erase(Monomial());
      return polynomial;
    };
    if (a == b) return OPDOCK_YES;
    return variable_part(a) == variable_part(b) ? OPDOCK_NO : OPDOCK_UNKNOWN;
  };
  name = [](void* raw, int64_t symbol) {
    auto& self = *static_cast<Symbols*>(raw);
    self.latest_name_ = self.text_of(symbol);
    return self.latest_name_.c_str();
  };
}

std::string Symbols::text_of(int64_t size) const {
  if (size >= OPDOCK_DIM_UNKNOWN) return size >= 0 ? text(size) : "?";
  const Polynomial polynomial = decode(size);
  std::vector<std::pair<Monomial, int64_t>> terms(polynomial.begin(), polynomial.end());
  std::ranges::stable_sort(terms, {}, [](const auto& term) {
    return std::pair(term.second < 0, -std::ssize(term.first));
  });
  std::string out;
  for (const auto& [monomial, coefficient] : terms) {
    std::string term = text(coefficient).substr(coefficient < 0 ? 1 : 0);
    for (const std::string& variable : monomial) {
      term = term == "1" ? variable : text(term, '*', variable);
    }
    out += text(coefficient < 0 ? " - " : out.empty() ? "" : " + ", term);
  }
  return out;
}

int64_t Symbols::encode(Polynomial polynomial) {
  std::erase_if(polynomial, [](const auto& term) { return term.second == 0; });
  if (polynomial.size() == polynomial.count(Monomial())) {
    return std::max<int64_t>(polynomial[Monomial()], OPDOCK_DIM_UNKNOWN);
  }
  const auto index = std::ranges::find(symbols_, polynomial) - symbols_.begin();
  if (index == std::ssize(symbols_)) symbols_.push_back(std::move(polynomial));
  return OPDOCK_DIM_UNKNOWN - 1 - index;
}

Polynomial Symbols::decode(int64_t size) const {
  return size >= 0 ? Polynomial{{Monomial(), size}} : symbols_[OPDOCK_DIM_UNKNOWN - 1 - size];
}

int64_t Symbols::compute(int32_t operation, int64_t a, int64_t b) {
  if (operation == OPDOCK_DIM_BROADCAST) {
    return named(text("broadcast(", text_of(std::max(a, b)), ", ", text_of(std::min(a, b)), ')'));
  }
  if (operation == OPDOCK_DIM_DIVIDE || operation == OPDOCK_DIM_REMAINDER) {
    const bool divides = operation == OPDOCK_DIM_DIVIDE;
    if (auto quotient = divide_exactly(decode(a), decode(b)))
      return divides ? encode(*quotient) : 0;
    const auto operand = [&](int64_t size) {
      const std::string written = text_of(size);
      return written.find_first_of(" *") == written.npos ? written : text('(', written, ')');
    };
    return named(text('(', operand(a), divides ? "//" : "%", operand(b), ')'));
  }
  const bool multiplies = operation == OPDOCK_DIM_MULTIPLY;
  Polynomial total = multiplies ? Polynomial() : decode(a);
  const Polynomial sign{{Monomial(), operation == OPDOCK_DIM_SUBTRACT ? -1 : 1}};
  return add_product(total, multiplies ? decode(a) : sign, decode(b)) ? encode(total)
                                                                      : OPDOCK_DIM_UNKNOWN;
}

}  // namespace opdock::cli
