#include "hosts/check/op_check.h"

#include <sys/times.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "hosts/check/cases/cases.h"
#include "hosts/check/cases/shrinking.h"
#include "hosts/check/sandbox/child_process.h"
#include "hosts/command/printable.h"

namespace opdock::checker {
namespace {

// A finding's command leaves out a case whose text is longer than this.
constexpr size_t longest_case = 2000;

// The CPU time of all child processes. Shrinking is limited by this and not by the clock, so that a
// busy machine shrinks a case as far as an idle one.
double children_seconds() {
  tms spent{};
  times(&spent);
  return static_cast<double>(spent.tms_cutime + spent.tms_cstime) /
         static_cast<double>(sysconf(_SC_CLK_TCK));
}

std::vector<Case> in_all_distributions(const std::vector<Call>& calls) {
  std::vector<Case> cases;
  for (const Distribution distribution : distributions) {
    for (const Call& call : calls) {
      if (lacks_values(call) || distribution == distributions[0])
        cases.push_back({call, distribution});
    }
  }
  return cases;
}

// NaN comes among round values, so that it meets zeros, which a kernel may be tempted to skip.
Case extreme_case(const Call& call, Extreme extreme) {
  return {call, extreme == Extreme::nan ? Distribution::coarse : Distribution::mixed, true,
          extreme};
}

// Repeats some cases with each kind of extreme values. For each set of dtypes, those are the first
// case that suits the kind and up to `count` random others. A row of any length may lose its tail,
// so all long rows get a spike.
void add_extreme_cases(std::vector<Case>& cases, const OpUnderTest& op, uint64_t seed) {
  std::map<std::string, std::vector<Call>> by_dtypes;
  std::set<std::string> known;
  for (const Case& each : cases) {
    if (!lacks_values(each.call) || !known.insert(format_call(op, each.call, 0)).second) continue;
    std::set<std::string> dtypes;
    for_each_array(each.call,
                   [&](const Array& array, size_t, size_t) { dtypes.insert(text(array.dtype)); });
    by_dtypes[std::accumulate(dtypes.begin(), dtypes.end(), std::string())].push_back(each.call);
  }
  const size_t count = std::max<size_t>(16 / std::max<size_t>(by_dtypes.size(), 1), 2);
  Random random{seed};
  for (const Extreme extreme : extremes) {
    for (auto [dtypes, calls] : by_dtypes) {
      std::erase_if(calls, [&](const Call& call) { return !suits(extreme, call); });
      for (size_t i = 0; i < calls.size() && (i <= count || extreme == Extreme::spiked); ++i) {
        if (i > 0) std::swap(calls[i], calls[i + random.below(std::ssize(calls) - i)]);
        cases.push_back(extreme_case(calls[i], extreme));
      }
    }
  }
}

Extreme extreme_of(const Failure& failure, const std::vector<Case>& cases) {
  return failure.case_index ? cases[*failure.case_index].extreme : Extreme::none;
}

// Without a range, the check can't know which indices a kernel trusts its caller to give.
std::string advise_range(const OpUnderTest& op, const Call& call) {
  for (size_t arg = 0; arg < call.size(); ++arg) {
    const Arrays& tensors = call[arg].tensors;
    if (tensors.empty() || op.range_of(arg) != nullptr) continue;
    if (tensors[0].dtype.is_integer() && tensors[0].dtype.bits >= 32) {
      return text("; if ", op.arg(arg).name,
                  " holds indices, refuse those that are not valid or declare its `range`");
    }
  }
  return "";
}

}  // namespace

OpCheck::OpCheck(TestRun test_run, std::string command, std::string given_words)
    : test_run_(std::move(test_run)),
      command_(std::move(command)),
      given_words_(std::move(given_words)) {}

void OpCheck::run(const std::vector<Call>& given) {
  has_given_cases_ = test_run_.is_thorough = !given.empty();
  std::vector<Case> cases = generate_cases();
  if (has_given_cases_) cases = in_all_distributions(given);
  add_extreme_cases(cases, test_run_.root, test_run_.seed);
  while (!cases.empty() && !test_run_.skipped.contains({&test_run_.root, Stage::memory})) {
    const std::optional<Failure> failure = test_run_.run(cases);
    if (!failure) break;
    add_finding(*failure, cases);
  }
}

std::vector<Case> OpCheck::generate_cases() {
  const OpUnderTest& root = test_run_.root;
  const Outcome outcome = run_in_child(
      [&] {
        child_state().tested_op = child_state().called_op = &root;
        Runner runner(test_run_.runtime);
        for (const OpUnderTest* op : root.chain()) {
          for (const Kernel& kernel : op->kernels) {
            if (!kernel.is_own || kernel.is_on_cpu()) continue;
            send({"device", text(kernel.info->device_type), runner.device_problem(kernel)});
          }
        }
        if (has_given_cases_) return;
        const Cases made = make_cases(runner, root, test_run_.seed);
        for (const Call& call : made.calls) send({"case", format_call(root, call)});
        if (made.calls.empty()) send({"refusal", made.refusal});
      },
      test_run_.time_limit);

  std::vector<Case> cases;
  Random random{test_run_.seed};
  for (const Record& record : outcome.records) {
    if (record[0] == "device") device_problems_[std::stoi(record[1])] = record[2];
    if (record[0] == "refusal") refusal_ = record[1];
    if (record[0] != "case") continue;
    const Distribution distribution =
        random.below(5) < 2 ? Distribution::mixed : distributions[1 + random.below(3)];
    cases.push_back(
        {parse_call(root, record[1]), cases.size() < 4 ? Distribution::mixed : distribution, true});
  }
  // The first cases are the simplest, so a fault that needs certain values is easiest to read in
  // them. They are repeated with other distributions.
  for (size_t i = std::min<size_t>(cases.size(), 3); i-- > 0;) {
    for (const Distribution distribution :
         {Distribution::far, Distribution::positive, Distribution::wide, Distribution::coarse}) {
      cases.insert(cases.begin() + i + 1, {cases[i].call, distribution});
    }
  }
  if (outcome.fault) {
    Failure failure = read_failure(*outcome.fault);
    failure.call = parse_call(root, child_state().candidate.str());
    add_finding(failure, {});
  }
  return cases;
}

void OpCheck::add_finding(const Failure& first, const std::vector<Case>& cases) {
  Failure failure = first;
  const bool is_about_example = failure.fault.kind == FaultKind::refused_example;
  std::string options;
  // Without child processes, a smaller case would meet the state that this one has left.
  const bool can_shrink = !is_about_example && is_forking();
  for (const Call& call : can_shrink ? minimize(failure, cases) : std::vector<Call>()) {
    options += " --case " + cli::shell_quoted(format_call(test_run_.root, call));
  }
  std::string command = command_;

  const OpUnderTest& blamed = failure.called_op != nullptr ? *failure.called_op : test_run_.root;
  if (blamed.python_reference != nullptr && failure.stage == Stage::agreement) {
    command += " --reference " + cli::shell_quoted(blamed.python_reference->word());
  }
  command += options.empty() || options.size() > longest_case ? given_words_ : options;
  const bool is_known = std::ranges::any_of(findings_, [&](const Finding& finding) {
    return finding.op == blamed.name && finding.fault.kind == failure.fault.kind;
  });
  if (!is_known) {
    if (is_stray_access(failure.fault.kind)) {
      failure.fault.message += advise_range(test_run_.root, failure.call);
    }
    const std::string& actual = failure.fault.actual;
    if (extreme_of(first, cases) != Extreme::none ||
        (failure.stage == Stage::agreement &&
         (actual.ends_with("NAN") || actual.ends_with("INFINITY")))) {
      failure.fault.message += "; if the op is not meant for such values, declare their `range`";
    }
    findings_.push_back({failure.fault, blamed.name,
                         failure.kernel != nullptr ? failure.kernel->name : "", failure.input,
                         command, failure.backtrace.format()});
  }
  skip_affected_stages(first);
}

// Finds the smallest calls that reproduce the failure in a new process: one call, or two if it
// depends on an earlier call. `failure` is updated to the one that they cause. Gives no calls if it
// can't be reproduced.
std::vector<Call> OpCheck::minimize(Failure& failure, const std::vector<Case>& cases) const {
  const bool is_hang = failure.fault.kind == FaultKind::hang;
  TestRun retry{
      test_run_.runtime, test_run_.root,
      test_run_.seed,    is_hang ? std::min(test_run_.time_limit, 0.5) : test_run_.time_limit,
      test_run_.skipped, true};
  for (const OpUnderTest* op : test_run_.root.chain()) {
    for (size_t stage = 1; stage < static_cast<size_t>(Stage::extremes); ++stage) {
      const std::pair entry(op, static_cast<Stage>(stage));
      const bool is_needed = op == failure.tested_op && entry.second == failure.stage;
      // A kernel that keeps state may show it in any stage, but does so best in its own.
      const bool shows_state =
          failure.fault.kind == FaultKind::earlier_call && entry.second == Stage::history;
      if (!is_needed && !shows_state) retry.skipped.insert(entry);
    }
  }

  const Extreme extreme = extreme_of(failure, cases);
  double deadline = children_seconds() + 2;
  const auto fails = [&](const std::vector<Call>& calls) {
    if (children_seconds() > deadline) return false;
    if (extreme != Extreme::none && !suits(extreme, calls.back())) return false;
    const std::optional<Failure> again =
        retry.run(extreme == Extreme::none ? in_all_distributions(calls)
                                           : std::vector{extreme_case(calls.back(), extreme)});
    if (again && again->fault.kind == FaultKind::hang) deadline -= retry.time_limit;
    if (!again || again->fault.kind != failure.fault.kind || again->called_op != failure.called_op)
      return false;
    failure = *again;
    return true;
  };
  const Call call = failure.call;
  if (fails({call})) {
    return {shrink(test_run_.root, call, [&](const Call& smaller) { return fails({smaller}); })};
  }
  for (size_t i = 0; failure.case_index && i < cases.size(); ++i) {
    const Call& other =
        cases[i % 2 == 0 ? i / 2 : (*failure.case_index + cases.size() - 1 - i / 2) % cases.size()]
            .call;
    if (!fails({other, call})) continue;
    return {other, shrink(test_run_.root, call,
                          [&](const Call& smaller) { return fails({other, smaller}); })};
  }
  return {};
}

void OpCheck::skip_affected_stages(const Failure& failure) {
  const OpUnderTest* op = failure.tested_op != nullptr ? failure.tested_op : &test_run_.root;
  const auto skip = [&](const OpUnderTest* of, std::initializer_list<Stage> stages) {
    for (const Stage stage : stages) test_run_.skipped.emplace(of, stage);
  };
  skip(op, {failure.stage});
  // Concurrent calls get the host's own tensors, which have strides where they broadcast. A kernel
  // that ignores strides would fail there too.
  if (failure.stage == Stage::strides) skip(op, {Stage::threads});
  if (failure.stage <= Stage::history || failure.fault.kind == FaultKind::earlier_call) {
    skip(op, {Stage::memory});
    for (const OpUnderTest* forward : test_run_.root.chain()) {
      if (forward->backward == op) skip(forward, {Stage::gradient});
    }
    return;
  }
  for (const OpUnderTest* later : op->chain()) {
    if (failure.stage == Stage::sharding) skip(later, {Stage::sharding});
    if (failure.stage == Stage::agreement || (failure.stage == Stage::gradient && later != op)) {
      skip(later, {Stage::agreement, Stage::gradient, Stage::sharding});
    }
  }
  for (const OpUnderTest* forward : test_run_.root.chain()) {
    if (failure.stage == Stage::agreement && forward->backward == op)
      skip(forward, {Stage::gradient});
  }
}

std::vector<Warning> OpCheck::warnings() const {
  std::vector<Warning> all;
  for (const OpUnderTest* op : test_run_.root.chain()) {
    const auto found = test_run_.coverage.find(op);
    if (found == test_run_.coverage.end()) continue;
    for (const auto& [kind, message] : found->second.warnings) all.push_back({kind, message});
  }
  return all;
}

std::string OpCheck::explain_no_cases(const OpUnderTest& op) const {
  if (!findings_.empty()) return "it follows from an op that has a fault";
  const auto found = test_run_.coverage.find(&op);
  const std::string& refusal = found != test_run_.coverage.end() ? found->second.refusal : refusal_;
  if (&op != &test_run_.root && found == test_run_.coverage.end()) {
    return text("no call of ", test_run_.root.name, " leads to one of it");
  }
  if (has_given_cases_)
    return refusal.empty() ? "the given call runs none of its kernels" : refusal;
  return text("it accepts none of the inputs that were tried",
              refusal.empty() ? "" : " (" + refusal + ')',
              "; declare an `example` of a valid call and a `range` for values that must lie in "
              "one, or pass NAME=FILE.npy");
}

OpReport OpCheck::report_on(const OpUnderTest& op) const {
  OpReport report{op.name};
  const auto found = test_run_.coverage.find(&op);
  const Coverage coverage = found != test_run_.coverage.end() ? found->second : Coverage();
  report.cases = coverage.cases.size();
  report.kernels = coverage.kernels.size();
  if (std::ranges::count(findings_, op.name, &Finding::op) > 0) {
    report.status = Status::failed;
    return report;
  }

  std::map<std::string, std::string> left_out;  // names of kernels, by the reason
  bool could_run = op.kernels.empty();
  for (const Kernel& kernel : op.kernels) {
    if (!kernel.is_own) continue;
    const auto problem = device_problems_.find(kernel.info->device_type);
    std::string reason = problem != device_problems_.end() ? problem->second : "";
    if (kernel.lacks_cpu_features())
      reason = text("this processor lacks ", kernel.info->missing_cpu);
    if (reason.empty()) {
      const bool may_have_declined =
          kernel.has_predicate() && findings_.empty() && !has_given_cases_;
      could_run |= !may_have_declined || !refusal_.empty();
      if (coverage.kernels.contains(&kernel) || has_given_cases_ ||
          (report.cases == 0 && !may_have_declined))
        continue;
      reason = may_have_declined
                   ? "its predicate accepts no call that was tried; declare an `example` that it "
                     "serves, or pass one with --case"
                   : "no call that was tried reaches it; declare an `example` that does";
      report.status = Status::not_checked;
    }
    std::string& names = left_out[reason];
    names += (names.empty() ? "" : "; ") + kernel.name;
  }
  if (report.cases == 0) report.status = Status::not_checked;
  if (report.cases == 0 && (could_run || left_out.empty()))
    report.gaps.push_back(explain_no_cases(op));
  for (const auto& [reason, names] : left_out) report.gaps.push_back(text(names, ": ", reason));
  for (const std::string& stages : op.properties("skip_check")) {
    report.gaps.push_back(stages + ", by its `skip_check`");
  }
  if (!coverage.python_error.empty()) {
    report.gaps.push_back(text(coverage.has_met_python_reference ? "some values" : "its values",
                               ", as ", coverage.python_error));
  }
  const bool needs_python =
      op.python_reference != nullptr && !test_run_.skipped.contains({&op, Stage::agreement});
  if (needs_python && !coverage.has_met_python_reference) {
    report.status = Status::not_checked;
    if (!op.is_pure()) report.gaps.emplace_back("its values, as it is effectful");
  }
  const bool is_wanted = !test_run_.skipped.contains({&op, Stage::gradient});
  if (op.backward != nullptr && report.cases > 0 && is_wanted && !coverage.has_confirmed_gradient) {
    report.gaps.emplace_back(
        op.is_pure() ? "its gradient, as finite differences found no slope to hold it to"
                     : "its gradient, as it is effectful");
  }
  return report;
}

}  // namespace opdock::checker
