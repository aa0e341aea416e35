// Sizes that have names, such as batch, and arithmetic on them.
#pragma once

#include <opdock/c_api.h>

#include <map>
#include <set>
#include <string>
#include <vector>

namespace opdock::cli {

// A size is a polynomial, so that n + n and 2 * n are the same size. What no polynomial can say,
// such as n / 2, becomes a variable of its own, named by its text.
class Symbols : public OpdockSymbols {
 public:
  Symbols();
  Symbols(const Symbols&) = delete;
  Symbols& operator=(const Symbols&) = delete;

  int64_t named(const std::string& variable) { return encode({{{variable}, 1}}); }
  // "6", "?", "2*batch + 1".
  std::string text_of(int64_t size) const;

 private:
  using Monomial = std::multiset<std::string>;
  using Polynomial = std::map<Monomial, int64_t>;  // no coefficient is 0

  int64_t encode(Polynomial polynomial);
  Polynomial decode(int64_t size) const;
  int64_t compute(int32_t operation, int64_t a, int64_t b);

  std::vector<Polynomial> symbols_;
  std::string latest_name_;
};

}  // namespace opdock::cli
