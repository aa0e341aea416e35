#include "hosts/cli/check/investigation.h"

#include <sys/times.h>
#include <unistd.h>

#include <algorithm>

#include "hosts/cli/check/cases.h"
#include "hosts/cli/check/child.h"
#include "hosts/cli/check/shrinking.h"
#include "hosts/cli/words.h"

namespace opdock::checker {
namespace {

// A longer case is not put in a command.
constexpr size_t longest_case = 2000;

// Of CPU time, so that a busy machine shrinks a case as far as an idle one.
double children_seconds() {
  tms spent{};
  times(&spent);
  return static_cast<double>(spent.tms_cutime + spent.tms_cstime) /
         static_cast<double>(sysconf(_SC_CLK_TCK));
}

std::vector<Case> in_all_flavours(const std::vector<Call>& calls) {
  std::vector<Case> cases;
  for (const Flavour flavour : flavours) {
    for (const Call& call : calls) {
      bool is_open = false;
      for_each_array(call,
                     [&](const Array& array, size_t, size_t) { is_open |= !array.has_values(); });
      if (is_open || flavour == flavours[0]) cases.push_back({call, flavour});
    }
  }
  return cases;
}

// Without a range, the check can't know which indices a kernel trusts its caller to give.
std::string advise_range(const Subject& subject, const Call& call) {
  for (size_t arg = 0; arg < call.size(); ++arg) {
    const Arrays& tensors = call[arg].tensors;
    if (tensors.empty() || subject.range_of(arg) != nullptr) continue;
    if (tensors[0].dtype.is_integer() && tensors[0].dtype.bits >= 32) {
      return text("; if ", subject.arg(arg).name,
                  " holds indices, refuse those that are not valid or declare its `range`");
    }
  }
  return "";
}

}  // namespace

Investigation::Investigation(Examination examination, std::string command, std::string given_words)
    : examination_(std::move(examination)),
      command_(std::move(command)),
      given_words_(std::move(given_words)) {}

void Investigation::run(const std::vector<Call>& given) {
  has_given_cases_ = examination_.is_thorough = !given.empty();
  std::vector<Case> cases = plan();
  if (has_given_cases_) cases = in_all_flavours(given);
  while (!cases.empty() && !examination_.omissions.contains({&examination_.root, Stage::memory})) {
    const std::optional<Incident> incident = examination_.run(cases);
    if (!incident) break;
    conclude(*incident, cases);
  }
}

std::vector<Case> Investigation::plan() {
  const Subject& root = examination_.root;
  const Outcome outcome = run_in_child(
      [&] {
        scene().examined = scene().subject = &root;
        Runner runner(examination_.runtime);
        for (const Subject* subject : root.chain()) {
          for (const Kernel& kernel : subject->kernels) {
            if (!kernel.is_own || kernel.is_on_cpu()) continue;
            send({"device", text(kernel.info->device_type), runner.device_problem(kernel)});
          }
        }
        if (has_given_cases_) return;
        const Cases made = make_cases(runner, root, examination_.seed);
        for (const Call& call : made.calls) send({"case", format_call(root, call)});
        if (made.calls.empty()) send({"refusal", made.refusal});
      },
      examination_.time_limit);

  std::vector<Case> cases;
  Random random{examination_.seed};
  for (const Record& record : outcome.records) {
    if (record[0] == "device") device_problems_[std::stoi(record[1])] = record[2];
    if (record[0] == "refusal") refusal_ = record[1];
    if (record[0] != "case") continue;
    const Flavour flavour = random.below(5) < 2 ? Flavour::mixed : flavours[1 + random.below(3)];
    cases.push_back(
        {parse_call(root, record[1]), cases.size() < 4 ? Flavour::mixed : flavour, true});
  }
  // The first cases are the plainest, and so the ones in which a fault of some values shows best.
  for (size_t i = std::min<size_t>(cases.size(), 3); i-- > 0;) {
    for (const Flavour flavour :
         {Flavour::far, Flavour::positive, Flavour::wide, Flavour::coarse}) {
      cases.insert(cases.begin() + i + 1, {cases[i].call, flavour});
    }
  }
  if (outcome.fault) {
    Incident incident = read_incident(*outcome.fault);
    incident.call = parse_call(root, scene().draft.str());
    conclude(incident, {});
  }
  return cases;
}

void Investigation::conclude(const Incident& first, const std::vector<Case>& cases) {
  Incident incident = first;
  const bool is_about_example = incident.fault.kind == FaultKind::refused_example;
  std::string options;
  for (const Call& call : is_about_example ? std::vector<Call>() : isolate(incident, cases)) {
    options += " --case " + cli::shell_quoted(format_call(examination_.root, call));
  }
  const std::string command =
      command_ + (options.empty() || options.size() > longest_case ? given_words_ : options);

  const Subject& blamed = incident.subject != nullptr ? *incident.subject : examination_.root;
  const bool is_known = std::ranges::any_of(findings_, [&](const Finding& finding) {
    return finding.op == blamed.name && finding.fault.kind == incident.fault.kind;
  });
  if (!is_known) {
    if (is_stray_access(incident.fault.kind)) {
      incident.fault.message += advise_range(examination_.root, incident.call);
    }
    findings_.push_back({incident.fault, blamed.name,
                         incident.kernel != nullptr ? incident.kernel->name : "", incident.input,
                         command});
  }
  omit_symptoms(first);
}

// The fewest and smallest calls that show the fault in a new process, or none. The incident becomes
// the one that they give.
std::vector<Call> Investigation::isolate(Incident& incident, const std::vector<Case>& cases) const {
  const bool is_hang = incident.fault.kind == FaultKind::hang;
  Examination narrow{examination_.runtime,
                     examination_.root,
                     examination_.seed,
                     is_hang ? std::min(examination_.time_limit, 0.5) : examination_.time_limit,
                     examination_.omissions,
                     true};
  for (const Subject* subject : examination_.root.chain()) {
    for (size_t stage = 1; stage < stage_names.size(); ++stage) {
      const std::pair omission(subject, static_cast<Stage>(stage));
      const bool is_needed = subject == incident.examined && omission.second == incident.stage;
      // A kernel that keeps state may show it in any stage, but does so best in its own.
      const bool shows_state =
          incident.fault.kind == FaultKind::earlier_call && omission.second == Stage::history;
      if (!is_needed && !shows_state) narrow.omissions.insert(omission);
    }
  }

  double deadline = children_seconds() + 2;
  const auto fails = [&](const std::vector<Call>& calls) {
    if (children_seconds() > deadline) return false;
    const std::optional<Incident> again = narrow.run(in_all_flavours(calls));
    if (again && again->fault.kind == FaultKind::hang) deadline -= narrow.time_limit;
    if (!again || again->fault.kind != incident.fault.kind || again->subject != incident.subject)
      return false;
    incident = *again;
    return true;
  };
  const Call call = incident.call;
  if (fails({call})) {
    return {shrink(examination_.root, call, [&](const Call& smaller) { return fails({smaller}); })};
  }
  for (size_t i = 0; incident.place && i < cases.size(); ++i) {
    const Call& other =
        cases[i % 2 == 0 ? i / 2 : (*incident.place + cases.size() - 1 - i / 2) % cases.size()]
            .call;
    if (!fails({other, call})) continue;
    return {other, shrink(examination_.root, call,
                          [&](const Call& smaller) { return fails({other, smaller}); })};
  }
  return {};
}

void Investigation::omit_symptoms(const Incident& incident) {
  const Subject* subject = incident.examined != nullptr ? incident.examined : &examination_.root;
  const auto omit = [&](const Subject* of, std::initializer_list<Stage> stages) {
    for (const Stage stage : stages) examination_.omissions.emplace(of, stage);
  };
  omit(subject, {incident.stage});
  // Calls that run at the same time get the host's own tensors, with strides where they broadcast.
  if (incident.stage == Stage::strides) omit(subject, {Stage::threads});
  if (incident.stage <= Stage::history || incident.fault.kind == FaultKind::earlier_call) {
    omit(subject, {Stage::memory});
    for (const Subject* forward : examination_.root.chain()) {
      if (forward->backward == subject) omit(forward, {Stage::gradient});
    }
    return;
  }
  for (const Subject* later : subject->chain()) {
    if (incident.stage == Stage::sharding) omit(later, {Stage::sharding});
    if (incident.stage == Stage::agreement ||
        (incident.stage == Stage::gradient && later != subject)) {
      omit(later, {Stage::agreement, Stage::gradient, Stage::sharding});
    }
  }
  for (const Subject* forward : examination_.root.chain()) {
    if (incident.stage == Stage::agreement && forward->backward == subject)
      omit(forward, {Stage::gradient});
  }
}

std::vector<Warning> Investigation::warnings() const {
  std::vector<Warning> all;
  for (const Subject* subject : examination_.root.chain()) {
    const auto found = examination_.coverage.find(subject);
    if (found == examination_.coverage.end()) continue;
    for (const auto& [kind, message] : found->second.warnings) all.push_back({kind, message});
  }
  return all;
}

std::string Investigation::explain_absence(const Subject& subject) const {
  if (!findings_.empty()) return "it follows from an op that has a fault";
  const auto found = examination_.coverage.find(&subject);
  const std::string& refusal =
      found != examination_.coverage.end() ? found->second.refusal : refusal_;
  if (&subject != &examination_.root && found == examination_.coverage.end()) {
    return text("no call of ", examination_.root.name, " leads to one of it");
  }
  if (has_given_cases_)
    return refusal.empty() ? "the given call runs none of its kernels" : refusal;
  return text("it accepts none of the inputs that were tried",
              refusal.empty() ? "" : " (" + refusal + ')',
              "; declare an `example` of a valid call and a `range` for values that must lie in "
              "one, or pass NAME=FILE.npy");
}

OpReport Investigation::report_on(const Subject& subject) const {
  OpReport report{subject.name};
  const auto found = examination_.coverage.find(&subject);
  const Coverage coverage = found != examination_.coverage.end() ? found->second : Coverage();
  report.cases = coverage.cases.size();
  report.kernels = coverage.kernels.size();
  if (std::ranges::count(findings_, subject.name, &Finding::op) > 0) {
    report.status = Status::failed;
    return report;
  }

  std::map<std::string, std::string> left_out;  // names of kernels, by the reason
  bool could_run = subject.kernels.empty();
  for (const Kernel& kernel : subject.kernels) {
    if (!kernel.is_own) continue;
    const auto problem = device_problems_.find(kernel.info->device_type);
    const bool lacks_device = problem != device_problems_.end() && !problem->second.empty();
    could_run |= !lacks_device;
    if (!lacks_device &&
        (coverage.kernels.contains(&kernel) || report.cases == 0 || has_given_cases_))
      continue;
    std::string& names =
        left_out[lacks_device
                     ? problem->second
                     : "no call that was tried reaches it; declare an `example` that does"];
    names += (names.empty() ? "" : "; ") + kernel.name;
    if (!lacks_device) report.status = Status::not_checked;
  }
  if (report.cases == 0) report.status = Status::not_checked;
  if (report.cases == 0 && (could_run || left_out.empty()))
    report.gaps.push_back(explain_absence(subject));
  for (const auto& [reason, names] : left_out) report.gaps.push_back(text(names, ": ", reason));
  for (const std::string& stages : subject.properties("skip_check")) {
    report.gaps.push_back(stages + ", by its `skip_check`");
  }
  const bool is_wanted = !examination_.omissions.contains({&subject, Stage::gradient});
  if (subject.backward != nullptr && report.cases > 0 && is_wanted &&
      !coverage.has_gradient_verdict) {
    report.gaps.emplace_back(
        subject.is_pure() ? "its gradient, as finite differences found no slope to hold it to"
                          : "its gradient, as it is effectful");
  }
  return report;
}

}  // namespace opdock::checker
