// The rule of every op that has the operands and the result of matmul.
#pragma once

#include <opdock/meta_tensor.h>

namespace opdock {

// "... m k, ... k n -> ... m n; sum k". A vector has only k.
inline void write_matmul_rule(RuleWriter& rule, const Meta& x, const Meta& y, bool transpose_x,
                              bool transpose_y) {
  require(x.rank() > 0 && y.rank() > 0, x.rank() == 0 ? "x" : "y",
          " is a scalar, but needs at least one axis; use multiply");
  const bool has_rows = x.rank() > 1;
  const bool has_columns = y.rank() > 1;
  rule << (!has_rows ? "k" : transpose_x ? "... k m" : "... m k") << ", ";
  rule << (!has_columns ? "k" : transpose_y ? "... n k" : "... k n") << " ->";
  rule << (has_rows || has_columns ? " ..." : "") << (has_rows ? " m" : "")
       << (has_columns ? " n" : "") << "; sum k";
}

}  // namespace opdock
