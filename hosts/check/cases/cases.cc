#include "hosts/check/cases/cases.h"

#include <algorithm>
#include <array>
#include <bit>
#include <set>
#include <utility>

#include "hosts/check/cases/accepted_inputs.h"
#include "hosts/check/cases/extremes.h"

namespace opdock::checker {
namespace {

// Around the widths of vectors, tiles and unrolled loops.
constexpr int64_t awkward_sizes[] = {2,  3,  4,  5,  6,  7,  8,  9,   10,  13,  15,  16,  17,
                                     24, 31, 32, 33, 63, 64, 65, 100, 127, 128, 129, 256, 257};
// Numbers of elements. `medium` is beyond a tile or a small buffer. `large` is beyond a 16-bit
// index, and beyond the size at which kernels go parallel. `huge` is beyond a million.
constexpr double medium = 9'000;
constexpr double large = 140'000;
constexpr double huge = 1'100'000;

// If an op has more type assignments than this, they share the cases among them.
constexpr size_t most_assignments_in_full = 6;

class CaseMaker {
 public:
  CaseMaker(Runner& runner, const OpUnderTest& op, uint64_t seed)
      : runner_(runner),
        op_(op),
        seed_(seed),
        random_{seed},
        assignments_(list_type_assignments(runner, op)) {}

  Cases make() {
    const auto [examples, patterns, refusal] =
        find_accepted_inputs(runner_, op_, assignments_, seed_);
    for (const Call& example : examples) add_call(example);
    for (const AcceptedPattern& pattern : patterns) add_small_cases(pattern);
    for (size_t i = 0; i < patterns.size(); ++i) {
      if (patterns[i].is_main || patterns[i].is_example || i % 3 == 1) add_large_cases(patterns[i]);
    }
    for (const Kernel& kernel : op_.kernels) {
      const bool can_run = !kernel.lacks_cpu_features() && !patterns.empty();
      if (kernel.is_own && kernel.has_predicate() && can_run) add_served_cases(kernel, patterns);
    }
    return {calls_, refusal};
  }

 private:
  // How many type assignments get a case. If the op has only a few, `some` and `one` mean all.
  enum class TypeCoverage { all, some, one, first };

  void add_call(const Call& call) {
    if (known_.insert(format_call(op_, call)).second) calls_.push_back(call);
  }

  // Gives false if inference refuses the call, or if an output would have more than `limit`
  // elements.
  bool add(const Call& call, TypeCoverage coverage, double limit = 4 * medium) {
    child_state().candidate.assign(format_call(op_, call));
    size_t wanted = assignments_.size();
    if (coverage != TypeCoverage::all && wanted > most_assignments_in_full) {
      wanted = coverage == TypeCoverage::some ? 2 : 1;
    }
    const bool rotates = wanted < assignments_.size() && coverage != TypeCoverage::first;
    const size_t first = rotates ? std::exchange(next_assignment_, next_assignment_ + wanted) : 0;
    if (coverage == TypeCoverage::first) wanted = 1;
    bool is_added = false;
    for (size_t i = first; i < first + wanted; ++i) {
      const auto typed = retyped(runner_, op_, call, assignments_[i % assignments_.size()]);
      try {
        publish_call(op_, nullptr);
        if (!typed || static_cast<double>(largest_size(infer(op_, *typed))) > limit) continue;
      } catch (const Error&) {
        continue;
      }
      add_call(*typed);
      is_added = true;
    }
    return is_added;
  }

  Call with_random_attributes(Call call, const std::vector<AttributeValue>& attribute_values) {
    for (int i = 0; !attribute_values.empty() && i < 2; ++i) {
      const auto [arg, literal] = random_.pick(attribute_values);
      call[arg].literal = literal;
    }
    return call;
  }

  void add_small_cases(const AcceptedPattern& accepted) {
    const bool is_main = accepted.is_main;
    const Pattern& pattern = accepted.pattern;
    const std::vector<AttributeValue>& attribute_values = accepted.attribute_values;
    const Call usual = pattern.with_sizes(pattern.usual);
    add(usual, is_main ? TypeCoverage::all : TypeCoverage::some,
        std::max(4 * medium, 16 * pattern.largest_size(pattern.usual)));
    for (const auto& [arg, literal] : attribute_values) {
      Call call = usual;
      call[arg].literal = literal;
      if (is_main || random_.below(std::ssize(attribute_values)) < 3) add(call, TypeCoverage::some);
    }
    for (int i = 0; is_main && i < 6; ++i)
      add(with_random_attributes(usual, attribute_values), TypeCoverage::some);

    const size_t count = pattern.usual.size();
    const auto add_sizes = [&](const Sizes& sizes, TypeCoverage coverage) {
      if (pattern.largest_size(sizes) > medium) return;
      const Call call = pattern.with_sizes(sizes);
      const bool is_varied = coverage == TypeCoverage::some && (is_main || random_.flip());
      if (!is_varied || !add(with_random_attributes(call, attribute_values), coverage))
        add(call, coverage);
    };
    const auto add_one_size = [&](size_t factor, int64_t size, TypeCoverage coverage) {
      Sizes sizes = pattern.usual;
      sizes[factor] = size;
      add_sizes(sizes, coverage);
    };
    if (count == 0) return;
    if (!is_main) {
      for (const int64_t size : {int64_t{1}, int64_t{0}, random_.pick(awkward_sizes)}) {
        add_one_size(random_.below(count), size, TypeCoverage::some);
      }
      return;
    }
    for (const int64_t size : {1, 5, 0}) add_sizes(Sizes(count, size), TypeCoverage::all);
    for (size_t factor = 0; factor < count; ++factor) {
      for (const int64_t size : {1, 0}) {
        add_one_size(factor, size, TypeCoverage::one);
        if (!attribute_values.empty()) add_one_size(factor, size, TypeCoverage::some);
      }
      for (int i = 0; i < 3; ++i)
        add_one_size(factor, random_.pick(awkward_sizes), TypeCoverage::some);
    }
    for (const int64_t size : awkward_sizes) {
      Sizes sizes(count);
      for (int64_t& each : sizes) each = 1 + random_.below(3);
      sizes.back() = size;
      add_sizes(sizes, TypeCoverage::one);
    }
  }

  // Grows one factor, or all if that is -1, until a tensor has about `target` elements.
  Sizes grown(const Pattern& pattern, int factor, double target, bool is_odd) {
    Sizes sizes = pattern.usual;
    const auto set = [&](int64_t size) {
      double work = 1;
      for (int i = 0; i < std::ssize(sizes); ++i) {
        sizes[i] = factor < 0    ? size + (is_odd ? 2 * i : 0)
                   : i == factor ? size
                   : is_odd      ? 2
                                 : sizes[i];
        work *= static_cast<double>(sizes[i]);
      }
      return pattern.largest_size(sizes) <= target && work <= 16 * target;
    };
    int64_t size = 1;
    for (int64_t step = int64_t{1} << 21; step > 0; step /= 2) size += set(size + step) ? step : 0;
    const int64_t round = std::bit_floor(static_cast<uint64_t>(size));
    set(is_odd ? (size - random_.below(size / 32 + 1)) | 1 : round);
    return sizes;
  }

  void add_large_cases(const AcceptedPattern& accepted) {
    const bool is_main = accepted.is_main;
    const Pattern& pattern = accepted.pattern;
    const std::vector<AttributeValue>& attribute_values = accepted.attribute_values;
    const int count = static_cast<int>(pattern.usual.size());
    if (count == 0) return;
    const auto add_grown = [&](int factor, double target, bool is_odd, TypeCoverage coverage,
                               bool is_varied) {
      // Outputs may grow faster than inputs, and an op may refuse odd sizes.
      for (const double share : {1.0, 1.0 / 16, 1.0 / 256}) {
        for (const bool odd : {is_odd, false}) {
          const Sizes sizes = grown(pattern, factor, target * share, odd);
          if (pattern.largest_size(sizes) > 4 * target) continue;
          const Call call = pattern.with_sizes(sizes);
          if (is_varied &&
              add(with_random_attributes(call, attribute_values), coverage, 4 * target))
            return;
          if (add(call, coverage, 4 * target)) return;
        }
      }
    };
    if (!is_main) return add_grown(-1, medium, true, TypeCoverage::one, true);
    // The first and the last matter most: they are the outer and the inner loop.
    const std::set<int> factors{0, static_cast<int>(random_.below(count)), count - 1};
    add_grown(-1, medium, true, TypeCoverage::some, false);
    add(pattern.with_sizes(grown(pattern, -1, medium / 8, true)), TypeCoverage::all);
    add_grown(-1, medium, false, TypeCoverage::one, true);
    for (const int factor : factors) add_grown(factor, medium, true, TypeCoverage::one, false);
    for (const auto& [arg, literal] : attribute_values) {
      Call call = pattern.with_sizes(grown(pattern, random_.below(count + 1) - 1, medium, true));
      call[arg].literal = literal;
      const uint32_t type = op_.arg(arg).type;
      if (type == OPDOCK_VALUE_BOOL || type == OPDOCK_VALUE_STRING ||
          random_.below(std::ssize(attribute_values)) < 3) {
        add(call, TypeCoverage::one);
      }
    }
    add_grown(0, large, true, TypeCoverage::one, false);
    add_grown(count - 1, large, true, TypeCoverage::one, false);
    add_grown(-1, large, random_.flip(), TypeCoverage::one, true);
    if (assignments_.size() <= 2) {
      add_grown(random_.flip() ? 0 : count - 1, huge, true, TypeCoverage::first, false);
    }
    // Long sums, if the op reduces a long axis.
    for (const int factor : {count - 1, 0}) {
      const Call call = pattern.with_sizes(grown(pattern, factor, huge, true));
      if (suits(Extreme::constant, call) && add(call, TypeCoverage::first, most_long_sums)) break;
    }
  }

  // Adds the call if the kernel serves it.
  bool add_if_served(const Kernel& kernel, const Call& call) try {
    child_state().candidate.assign(format_call(op_, call));
    const DType dtype = kernel.dtype() ? kernel.dtype() : dtype_of<float>();
    const std::optional<Call> typed = retyped(runner_, op_, call, {&kernel, dtype});
    publish_call(op_, nullptr);
    if (!typed || static_cast<double>(largest_size(infer(op_, *typed))) > large ||
        std::ranges::count(runner_.fitting(op_, *typed), &kernel) == 0) {
      return false;
    }
    add_call(*typed);
    return true;
  } catch (const Error&) {
    return false;
  }

  // Searches for calls that a kernel's predicate accepts. Predicates tend to ask for multiples of a
  // vector's width, so most sizes are powers of two. Once a call is found, changing one of its
  // sizes finds the edges of what is accepted.
  void add_served_cases(const Kernel& kernel, const std::vector<AcceptedPattern>& patterns) {
    constexpr int most_attempts = 600;
    constexpr size_t enough = 32;
    struct Candidate {
      const AcceptedPattern* accepted;
      Sizes sizes;
      std::vector<AttributeValue> attributes;
    };
    const auto power_of_two = [&] { return int64_t{1} << random_.below(random_.flip() ? 7 : 13); };
    const auto guess = [&] {
      const AcceptedPattern& accepted = patterns[random_.below(std::ssize(patterns))];
      Candidate candidate{&accepted, accepted.pattern.usual};
      const int64_t common = power_of_two();
      for (int64_t& size : candidate.sizes) {
        size = random_.pick(std::array{size, size, common, common, power_of_two()});
      }
      while (!accepted.attribute_values.empty() && random_.flip()) {
        candidate.attributes.push_back(random_.pick(accepted.attribute_values));
      }
      return candidate;
    };
    const auto vary = [&](Candidate candidate) {
      if (candidate.sizes.empty()) return candidate;
      int64_t& size = candidate.sizes[random_.below(std::ssize(candidate.sizes))];
      size = random_.flip() ? random_.pick(awkward_sizes) : size * (2 + random_.below(4));
      return candidate;
    };

    std::vector<Candidate> served;
    for (int attempt = 0; attempt < most_attempts && served.size() < enough; ++attempt) {
      const Candidate candidate =
          !served.empty() && random_.flip() ? vary(random_.pick(served)) : guess();
      const Pattern& pattern = candidate.accepted->pattern;
      // Large calls are slow to check, so they are taken only while few others have been found.
      if (pattern.largest_size(candidate.sizes) > (served.size() < 4 ? large : medium)) continue;
      Call call = pattern.with_sizes(candidate.sizes);
      for (const auto& [arg, literal] : candidate.attributes) call[arg].literal = literal;
      if (add_if_served(kernel, call)) served.push_back(candidate);
    }
  }

  Runner& runner_;
  const OpUnderTest& op_;
  uint64_t seed_;
  Random random_;
  std::vector<TypeAssignment> assignments_;
  size_t next_assignment_ = 0;
  std::set<std::string> known_;
  std::vector<Call> calls_;
};

}  // namespace

Cases make_cases(Runner& runner, const OpUnderTest& op, uint64_t seed) {
  return CaseMaker(runner, op, seed).make();
}

}  // namespace opdock::checker
