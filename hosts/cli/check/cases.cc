#include "hosts/cli/check/cases.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "hosts/cli/check/survey.h"

namespace opdock::checker {
namespace {

// Around the widths of vectors, tiles and unrolled loops.
constexpr int64_t awkward_sizes[] = {2,  3,  4,  5,  6,  7,  8,  9,   10,  13,  15,  16,  17,
                                     24, 31, 32, 33, 63, 64, 65, 100, 127, 128, 129, 256, 257};
// In elements: past a tile or a small buffer, past 16 bits and the point at which kernels go
// parallel, and past a million.
constexpr double medium = 9'000;
constexpr double large = 140'000;
constexpr double huge = 1'100'000;

// An op with more typings than this gets a share of the cases in each.
constexpr size_t most_typings_in_full = 6;

class CaseMaker {
 public:
  CaseMaker(Runner& runner, const Subject& subject, uint64_t seed)
      : runner_(runner),
        subject_(subject),
        seed_(seed),
        random_{seed},
        typings_(list_typings(runner, subject)) {}

  Cases make() {
    const auto [examples, forms, refusal] = survey(runner_, subject_, typings_, seed_);
    for (const Call& example : examples) add_call(example);
    for (size_t i = 0; i < forms.size(); ++i) add_small_cases(forms[i], i == 0);
    for (size_t i = 0; i < forms.size(); ++i) {
      if (i == 0 || i < examples.size() || i % 3 == 1) add_large_cases(forms[i], i == 0);
    }
    return {calls_, refusal};
  }

 private:
  // An op with few typings gets each case in all of them, but for the last of these.
  enum class Reach { all_typings, some_typings, one_typing, first_typing };

  void add_call(const Call& call) {
    if (known_.insert(format_call(subject_, call)).second) calls_.push_back(call);
  }

  // Gives false if inference refuses the call, or makes more of it than `limit` elements.
  bool add(const Call& call, Reach reach, double limit = 4 * medium) {
    scene().draft.assign(format_call(subject_, call));
    size_t wanted = typings_.size();
    if (reach != Reach::all_typings && wanted > most_typings_in_full) {
      wanted = reach == Reach::some_typings ? 2 : 1;
    }
    const bool takes_turns = wanted < typings_.size() && reach != Reach::first_typing;
    const size_t first = takes_turns ? std::exchange(turn_, turn_ + wanted) : 0;
    if (reach == Reach::first_typing) wanted = 1;
    bool is_added = false;
    for (size_t i = first; i < first + wanted; ++i) {
      const auto typed = retyped(runner_, subject_, call, typings_[i % typings_.size()]);
      try {
        announce(subject_, nullptr);
        if (!typed || static_cast<double>(largest_size(infer(subject_, *typed))) > limit) continue;
      } catch (const Error&) {
        continue;
      }
      add_call(*typed);
      is_added = true;
    }
    return is_added;
  }

  Call with_some(Call call, const std::vector<Setting>& settings) {
    for (int i = 0; !settings.empty() && i < 2; ++i) {
      const auto [arg, literal] = random_.pick(settings);
      call[arg].literal = literal;
    }
    return call;
  }

  void add_small_cases(const Form& form, bool is_main) {
    const Pattern& pattern = form.pattern;
    const std::vector<Setting>& settings = form.settings;
    const Call usual = pattern.with_sizes(pattern.usual);
    add(usual, is_main ? Reach::all_typings : Reach::some_typings,
        std::max(4 * medium, 16 * pattern.largest_size(pattern.usual)));
    for (const auto& [arg, literal] : settings) {
      Call call = usual;
      call[arg].literal = literal;
      if (is_main || random_.below(std::ssize(settings)) < 3) add(call, Reach::some_typings);
    }
    for (int i = 0; is_main && i < 6; ++i) add(with_some(usual, settings), Reach::some_typings);

    const size_t count = pattern.usual.size();
    const auto add_sizes = [&](const Sizes& sizes, Reach reach) {
      if (pattern.largest_size(sizes) > medium) return;
      const Call call = pattern.with_sizes(sizes);
      const bool is_varied = reach == Reach::some_typings && (is_main || random_.flip());
      if (!is_varied || !add(with_some(call, settings), reach)) add(call, reach);
    };
    const auto add_one_size = [&](size_t factor, int64_t size, Reach reach) {
      Sizes sizes = pattern.usual;
      sizes[factor] = size;
      add_sizes(sizes, reach);
    };
    if (count == 0) return;
    if (!is_main) {
      for (const int64_t size : {int64_t{1}, int64_t{0}, random_.pick(awkward_sizes)}) {
        add_one_size(random_.below(count), size, Reach::some_typings);
      }
      return;
    }
    for (const int64_t size : {1, 5, 0}) add_sizes(Sizes(count, size), Reach::all_typings);
    for (size_t factor = 0; factor < count; ++factor) {
      for (const int64_t size : {1, 0}) {
        add_one_size(factor, size, Reach::one_typing);
        if (!settings.empty()) add_one_size(factor, size, Reach::some_typings);
      }
      for (int i = 0; i < 3; ++i)
        add_one_size(factor, random_.pick(awkward_sizes), Reach::some_typings);
    }
    for (const int64_t size : awkward_sizes) {
      Sizes sizes(count);
      for (int64_t& each : sizes) each = 1 + random_.below(3);
      sizes.back() = size;
      add_sizes(sizes, Reach::one_typing);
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

  void add_large_cases(const Form& form, bool is_main) {
    const Pattern& pattern = form.pattern;
    const std::vector<Setting>& settings = form.settings;
    const int count = static_cast<int>(pattern.usual.size());
    if (count == 0) return;
    const auto add_grown = [&](int factor, double target, bool is_odd, Reach reach,
                               bool is_varied) {
      // Outputs may grow faster than inputs, and an op may refuse odd sizes.
      for (const double share : {1.0, 1.0 / 16, 1.0 / 256}) {
        for (const bool odd : {is_odd, false}) {
          const Sizes sizes = grown(pattern, factor, target * share, odd);
          if (pattern.largest_size(sizes) > 4 * target) continue;
          const Call call = pattern.with_sizes(sizes);
          if (is_varied && add(with_some(call, settings), reach, 4 * target)) return;
          if (add(call, reach, 4 * target)) return;
        }
      }
    };
    if (!is_main) return add_grown(-1, medium, true, Reach::one_typing, true);
    // The first and the last matter most: they are the outer and the inner loop.
    const std::set<int> factors{0, static_cast<int>(random_.below(count)), count - 1};
    add_grown(-1, medium, true, Reach::some_typings, false);
    add(pattern.with_sizes(grown(pattern, -1, medium / 8, true)), Reach::all_typings);
    add_grown(-1, medium, false, Reach::one_typing, true);
    for (const int factor : factors) add_grown(factor, medium, true, Reach::one_typing, false);
    for (const auto& [arg, literal] : settings) {
      Call call = pattern.with_sizes(grown(pattern, random_.below(count + 1) - 1, medium, true));
      call[arg].literal = literal;
      const uint32_t type = subject_.arg(arg).type;
      if (type == OPDOCK_VALUE_BOOL || type == OPDOCK_VALUE_STRING ||
          random_.below(std::ssize(settings)) < 3) {
        add(call, Reach::one_typing);
      }
    }
    add_grown(0, large, true, Reach::one_typing, false);
    add_grown(count - 1, large, true, Reach::one_typing, false);
    add_grown(-1, large, random_.flip(), Reach::one_typing, true);
    if (typings_.size() <= 2) {
      add_grown(random_.flip() ? 0 : count - 1, huge, true, Reach::first_typing, false);
    }
  }

  Runner& runner_;
  const Subject& subject_;
  uint64_t seed_;
  Random random_;
  std::vector<Typing> typings_;
  size_t turn_ = 0;
  std::set<std::string> known_;
  std::vector<Call> calls_;
};

}  // namespace

Cases make_cases(Runner& runner, const Subject& subject, uint64_t seed) {
  return CaseMaker(runner, subject, seed).make();
}

}  // namespace opdock::checker
