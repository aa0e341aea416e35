// One call of one kernel under the default conditions. The stages compare other runs with it.
#pragma once

#include <optional>
#include <string>

#include "hosts/check/sandbox/runner.h"

namespace opdock::checker {

// The product of two numbers above this overflows float32.
constexpr double huge_float32 = 1e19;

struct Difference {
  std::string expected;
  std::string actual;
};

struct Baseline {
  // Throws an Error if the op refuses the call.
  Baseline(Runner& runner, const OpUnderTest& op, const Kernel* kernel, const Call& call,
           uint64_t seed);

  // The same call of the op's Python reference. Throws an Error if that raises one.
  Baseline in_python() const;

  // Whether the call is so large that a stage should try only what smaller cases can't show.
  bool is_costly() const { return largest_size(call) > 50'000; }

  Results rerun(const Call& other) const;

  // The first place where `other` differs from the results by more than rounding explains.
  std::optional<Difference> compare(const Results& other) const;
  // The same for the results of another kernel, which may not overflow where these do not.
  // `coarsest` is the least precise dtype that the candidate has computed in.
  std::optional<Difference> compare_candidate(const Baseline& candidate, DType coarsest) const;

  // Runs the call again under these conditions, and throws a fault of that kind unless the results
  // are the same.
  void expect_same(const Conditions& conditions, FaultKind kind, const std::string& message) const;
  // Throws a fault of that kind. But a kernel with hidden state differs between any two runs, so
  // this first repeats the plain call, and throws `earlier-call` if its results have changed.
  [[noreturn]] void fail(const Conditions& conditions, FaultKind kind, const std::string& message,
                         const Difference& difference) const;

  Runner& runner;
  const OpUnderTest& op;
  const Kernel* kernel;
  const Call& call;
  uint64_t seed;
  Results results;
  Observations observations;
  bool is_python = false;
};

// "out[1, 2] = 0.5"
std::string quote(const std::string& name, const Array& array, int64_t index);

}  // namespace opdock::checker
