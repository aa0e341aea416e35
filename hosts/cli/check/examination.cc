#include "hosts/cli/check/examination.h"

#include <algorithm>
#include <numeric>

#include "hosts/cli/check/scene.h"
#include "hosts/cli/check/walk.h"

namespace opdock::checker {

std::optional<Incident> Examination::run(const std::vector<Case>& given) {
  const std::vector<const Subject*> chain = root.chain();
  std::vector<Case> cases = given;
  std::vector<size_t> all(cases.size());
  std::iota(all.begin(), all.end(), 0);
  std::vector<size_t> accepted;
  Memories memories;

  const auto is_needed = [&](Stage first, Stage last) {
    for (const Subject* subject : chain) {
      for (auto stage = static_cast<int>(first); stage <= static_cast<int>(last); ++stage) {
        if (!omissions.contains({subject, Stage{stage}})) return !accepted.empty();
      }
    }
    return false;
  };
  for (const Pass pass : {Pass::memory, Pass::history, Pass::results}) {
    if (pass == Pass::history && !is_needed(Stage::history, Stage::history)) continue;
    if (pass == Pass::results && !is_needed(Stage::strides, Stage::sharding)) continue;
    const Outcome outcome = run_in_child(
        [&] { walk(*this, pass, memories, cases, pass == Pass::memory ? all : accepted); },
        time_limit);
    for (const Record& record : outcome.records) {
      const auto number = [&](size_t field) { return std::stoul(record[field]); };
      if (record[0] == "result") memories[record[1]] = record;
      if (record[0] == "accepted")
        cases[accepted.emplace_back(number(1))].flavour = flavours[number(2)];
      if (record[0] == "gradient") coverage[chain[number(1)]].has_gradient_verdict = true;
      if (record[0] == "warning") coverage[chain[number(1)]].warnings.emplace(record[2], record[3]);
      if (record[0] == "refused" && pass == Pass::memory)
        coverage[chain[number(1)]].refusal = record[2];
      if (record[0] != "ran") continue;
      const Subject* subject = chain[number(1)];
      coverage[subject].cases.insert(number(3));
      if (!record[2].empty()) coverage[subject].kernels.insert(&subject->kernels[number(2)]);
    }
    if (!outcome.fault) continue;
    Incident incident = read_incident(*outcome.fault);
    incident.place = std::max(scene().trial, 0);
    incident.call = cases[*incident.place].call;
    return incident;
  }
  return std::nullopt;
}

}  // namespace opdock::checker
