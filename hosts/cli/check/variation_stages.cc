// The same call with other strides, threads and outputs, which must give the same results.

#include <algorithm>

#include "hosts/cli/check/trial.h"

namespace opdock::checker {
namespace {

// Below this many elements, threads are done before they can get in each other's way.
constexpr int64_t smallest_race = 512;

// With the elements of each float tensor moved round, so that they stay within their range.
Call rotated(Call call, int64_t steps) {
  for_each_array(call, [&](Array& array, size_t, size_t) {
    if (!array.has_values() || !is_inexact(array.dtype)) return;
    const std::vector<char> bytes = array.bytes;
    const char* middle = bytes.data() + steps % array.numel() * array.dtype.size();
    std::rotate_copy(bytes.data(), middle, bytes.data() + bytes.size(), array.bytes.data());
  });
  return call;
}

void check_company(const Trial& trial, int rounds) {
  const std::vector<Call> calls{trial.call, rotated(trial.call, 1), rotated(trial.call, 2)};
  for (int round = 0; round < rounds; ++round) {
    const Results results = trial.runner.run_together(trial.subject, *trial.kernel, calls)[0];
    if (const auto difference = trial.compare(results)) {
      trial.fail({.has_company = true}, FaultKind::shared_state,
                 "calls that run at the same time disturb each other, as through a static buffer",
                 *difference);
    }
  }
}

}  // namespace

void check_strides(const Trial& trial) {
  if (trial.kernel == nullptr || !trial.observations.has_run) return;
  std::vector<int> strided;
  for (size_t i = 0; i < trial.kernel->params().size(); ++i) {
    if ((trial.kernel->params()[i].flags & OPDOCK_PARAM_STRIDED) != 0)
      strided.push_back(static_cast<int>(i));
  }
  if (strided.empty()) return;
  const auto expect_same = [&](Arrangement arrangement, int param) {
    trial.expect_same(
        {.arrangement = arrangement, .arranged_param = strided.size() == 1 ? strided[0] : param},
        FaultKind::ignored_strides, "it takes strides, but does not follow them");
  };
  Random random{trial.seed};
  const bool is_small = largest_size(trial.call) < smallest_race;
  for (const Arrangement arrangement :
       {Arrangement::gapped, Arrangement::transposed, Arrangement::padded, Arrangement::reversed}) {
    const bool is_alone = strided.size() > 1 && (is_small || random.flip());
    if (is_alone) expect_same(arrangement, random.pick(strided));
    if (!is_alone || is_small) expect_same(arrangement, -1);
  }
  if (!trial.is_costly()) expect_same(Arrangement::broadcast, -1);
}

void check_threads(const Trial& trial, int rounds) {
  if (trial.kernel == nullptr || !trial.observations.has_run) return;
  Random random{trial.seed};
  const bool can_race =
      std::max(largest_size(trial.call), largest_size(trial.results)) >= smallest_race;
  if (trial.observations.uses_threads) {
    for (const int threads : {random.flip() ? 2 : 3, random.pick(std::array{4, 7, 12, 17, 67})}) {
      trial.expect_same(
          {.threads = threads, .schedule = random.next()}, FaultKind::thread_dependence,
          "its result depends on how many threads there are, or on how a loop is cut");
    }
    for (int round = 0; can_race && round < rounds; ++round) {
      trial.expect_same({.threads = 3, .is_concurrent = true, .schedule = random.next()},
                        FaultKind::race, "the pieces of a loop disturb each other");
    }
  }
  if (can_race && !trial.is_costly() && trial.subject.is_pure() && trial.kernel->is_on_cpu()) {
    check_company(trial, rounds);
  }
}

void check_outputs(const Trial& trial) {
  const Subject& subject = trial.subject;
  for (int i = 0; trial.results.size() > 1 && i < std::ssize(trial.results); ++i) {
    if (trial.results[i].empty()) continue;
    trial.expect_same(
        {.skipped_output = i}, FaultKind::disagreement,
        text("its other results change when ", subject.output(i).name, " is not wanted"));
  }
  if (subject.in_place == nullptr || trial.kernel == nullptr || !subject.is_pure()) return;
  const Conditions in_place{.is_in_place = true};
  Results results;
  try {
    const Subject& variant = *subject.in_place;
    results =
        trial.runner.run(variant, &variant.kernels.at(trial.kernel->index), trial.call, in_place);
  } catch (const Error&) {
    return;  // the output does not have the input's shape or dtype
  }
  if (const auto difference = trial.compare(results)) {
    trial.fail(in_place, FaultKind::wrong_in_place,
               "it is declared inplace, but overwrites what it has yet to read", *difference);
  }
}

}  // namespace opdock::checker
