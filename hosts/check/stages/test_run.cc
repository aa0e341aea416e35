#include "hosts/check/stages/test_run.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <numeric>

#include "hosts/check/sandbox/child_process.h"
#include "hosts/check/stages/stages.h"

namespace opdock::checker {
namespace {

// Each pass has a process of its own. The history pass takes the cases in the opposite order, so
// any state that a kernel keeps comes from other calls than in the memory pass.
enum class Pass { memory, history, results };

// The first pass's "result" records, by their key.
using FirstPassResults = std::map<std::string, Record>;

// Skips the cases that are too large for a slow kernel. It assumes that the time may grow with the
// square of the size, so that such a kernel is not reported as a hang.
class SizeLimit {
 public:
  void note(int64_t size, double seconds) { worst_[size] = std::max(worst_[size], seconds); }

  bool is_too_slow(int64_t size) {
    for (const auto& [timed, seconds] : worst_) {
      const double ratio = static_cast<double>(size) / static_cast<double>(timed);
      if (timed >= 1000 && ratio > 2 && ratio < 32 && seconds * ratio * ratio > 0.3) {
        limit_ = std::min(limit_, 2 * timed);
      }
    }
    return size > limit_;
  }

 private:
  std::map<int64_t, double> worst_;
  int64_t limit_ = INT64_MAX;
};

// A hash of a call's values. If a forward op draws random numbers, the calls of its backward op
// differ between passes, and their results must not be compared.
size_t digest(const Call& call) {
  size_t sum = 0;
  for_each_array(call, [&](const Array& array, size_t, size_t) {
    sum = 31 * sum + std::hash<std::string_view>()({array.bytes.data(), array.bytes.size()});
  });
  return sum;
}

// The child process's side of a TestRun. It takes the cases through each kernel of the op and of
// its backward ops, and throws the first Fault. It sends these records to the parent, in which a
// level is a position in the op's chain, and 0 is the op itself:
//   accepted  case index, distribution   the op takes the case with such values
//   refused   level, message             the first refusal
//   ran       level, kernel, case index
//   result    key, each output's bytes
//   gradient  level                      finite differences have confirmed an element
//   python    level, error               the Python reference has answered, if the error is empty
//   warning   level, kind, message
class PassRunner {
 public:
  PassRunner(const TestRun& test_run, Pass pass, const FirstPassResults& first_results)
      : test_run_(test_run),
        chain_(test_run.root.chain()),
        pass_(pass),
        first_results_(first_results),
        runner_(test_run.runtime) {}

  void run(const std::vector<Case>& cases, std::vector<size_t> indices) {
    if (pass_ == Pass::history) {
      std::ranges::reverse(indices);
      std::ranges::stable_partition(
          indices, [&](size_t i) { return largest_size(cases[i].call) < most_small; });
    }
    for (const size_t case_index : indices) {
      child_state().case_index = static_cast<int>(case_index_ = case_index);
      const Case& each = cases[case_index];
      size_ = largest_size(each.call);
      extreme_ = each.extreme;
      const bool is_left_out =
          pass_ == Pass::history || test_run_.skipped.contains({chain_[0], Stage::extremes});
      if (extreme_ != Extreme::none && is_left_out) continue;
      if (pass_ == Pass::memory) {
        if (test_run_.is_thorough || !size_limit_.is_too_slow(size_)) find_distribution(each);
      } else if (pass_ == Pass::results) {
        run_case(each.call, each.distribution, test_run_.seed);
      } else if (size_ <= most_compared) {
        // Calls with other attributes and other values come first. They prime any cache whose key
        // leaves those out.
        is_priming_ = true;
        if (const auto other = with_other_attributes(each.call, cases);
            other && size_ < most_small) {
          run_case(*other, each.distribution, test_run_.seed + 1);
        }
        run_case(each.call, each.distribution, test_run_.seed + 1);
        is_priming_ = false;
        run_case(each.call, each.distribution, test_run_.seed);
      }
    }
  }

 private:
  // In elements.
  static constexpr int64_t most_small = 1'000;
  static constexpr int64_t most_compared = 10'000;
  static constexpr int64_t most_varied = 500'000;

  bool wants(const OpUnderTest& op, Stage stage) const {
    if (test_run_.skipped.contains({&op, stage})) return false;
    child_state().tested_op = &op;
    child_state().stage = stage;
    return true;
  }

  void send_once(const Record& record) {
    if (sent_.insert(record).second) send(record);
  }

  // The call with each attribute changed, where possible, to a value that the first case does not
  // have either. Nothing if no attribute can be changed.
  std::optional<Call> with_other_attributes(Call call, const std::vector<Case>& cases) const {
    const OpUnderTest& root = test_run_.root;
    bool is_changed = false;
    for (size_t arg = 0; arg < call.size(); ++arg) {
      const uint32_t type = root.arg(arg).type;
      if (type == OPDOCK_VALUE_TENSOR || type == OPDOCK_VALUE_DTYPE) continue;
      const std::string own = literal_of(root, call, arg);
      const auto found = std::ranges::find_if(cases, [&](const Case& other) {
        const std::string literal = literal_of(root, other.call, arg);
        return literal != own && literal != literal_of(root, cases[0].call, arg);
      });
      if (found != cases.end()) {
        call[arg].literal = found->call[arg].literal;
      } else if (type == OPDOCK_VALUE_FLOAT || type == OPDOCK_VALUE_SCALAR) {
        call[arg].literal = own == "0.5" ? "0.125" : "0.5";
      }
      is_changed |= literal_of(root, call, arg) != own;
    }
    return is_changed ? std::optional(call) : std::nullopt;
  }

  void find_distribution(const Case& each) {
    for (size_t i = 0; i < (each.may_change_distribution ? distributions.size() : 1); ++i) {
      const size_t distribution =
          (static_cast<size_t>(each.distribution) + i) % distributions.size();
      if (!run_case(each.call, distributions[distribution], test_run_.seed)) continue;
      return send({"accepted", text(case_index_), text(distribution)});
    }
  }

  bool run_case(const Call& call, Distribution distribution, uint64_t seed) {
    // Sums of large values overflow the 16-bit floats on their way, or lose all their digits.
    for_each_array(call, [&](const Array& array, size_t, size_t) {
      const bool is_too_large =
          (distribution == Distribution::wide && array.dtype == dtype_of<Float16>()) ||
          (distribution == Distribution::far && epsilon_of(array.dtype) > 0x1p-23);
      if (is_too_large) distribution = Distribution::mixed;
    });
    Call filled;
    try {
      filled = with_values(test_run_.root, call, distribution, seed);
      if (extreme_ != Extreme::none && !make_extreme(extreme_, test_run_.root, call, filled, seed))
        return false;
    } catch (const Error& error) {
      return refuse(0, error.what());
    }
    runner_.start_case(!lacks_values(call) && size_ > 0);
    return run_level(0, std::move(filled));
  }

  bool refuse(size_t level, const std::string& message) {
    if (refused_.insert(level).second) send({"refused", text(level), message});
    return false;
  }

  // Gives whether any kernel has accepted the call.
  bool run_level(size_t level, Call call) {
    const OpUnderTest& op = *chain_[level];
    if (!wants(op, Stage::memory)) return false;
    for (size_t i = 0; pass_ == Pass::results && i < call.size(); ++i) {
      if (is_opaque(call[i]) && cli::has_flag(op.arg(i), OPDOCK_ARG_OPTIONAL)) call[i] = {};
    }
    std::optional<Results> results;
    for (const Kernel* kernel : choose_kernels(level, call)) {
      wants(op, Stage::memory);
      child_state().input.assign(format_call(op, call, most_values_shown));
      std::optional<Baseline> baseline;
      try {
        baseline.emplace(runner_, op, kernel, call, test_run_.seed);
      } catch (const Error& error) {
        if (kernel != nullptr && kernel->is_own) {
          check_refusal(op, kernel, call, error);
          if (pass_ == Pass::memory) warn_of_refusal(level, call, error);
        }
        refuse(level, error.what());
        continue;
      }
      if (kernel != nullptr ? kernel->is_own : op.is_own) run_stages(level, *baseline);
      if (!results) results = std::move(baseline->results);
    }
    const bool goes_on = std::any_of(chain_.begin() + level + 1, chain_.end(),
                                     std::mem_fn(&OpUnderTest::is_in_scope));
    if (results && goes_on) run_level(level + 1, backward_call(op, call, *results, test_run_.seed));
    return results.has_value();
  }

  // The kernels under check that fit the call. If there are none, the best of the others runs, to
  // make the inputs of the backward op.
  std::vector<const Kernel*> choose_kernels(size_t level, const Call& call) {
    std::vector<const Kernel*> fitting;
    try {
      child_state().input.assign(format_call(*chain_[level], call, 0));
      fitting = runner_.fitting(*chain_[level], call);
    } catch (const Error& error) {
      refuse(level, error.what());
    }
    const auto is_foreign = [](const Kernel* kernel) {
      return kernel == nullptr || !kernel->is_own;
    };
    if (std::ranges::all_of(fitting, is_foreign)) {
      fitting.resize(std::min<size_t>(fitting.size(), 1));
    } else {
      std::erase_if(fitting, is_foreign);
    }
    return fitting;
  }

  void check_refusal(const OpUnderTest& op, const Kernel* kernel, const Call& call,
                     const Error& error) {
    const Kernel* reference = find_reference(runner_, op, call);
    if (reference == nullptr || reference == kernel || !wants(op, Stage::agreement)) return;
    try {
      runner_.run(op, reference, call);
    } catch (const Error&) {
      return;
    }
    publish_call(op, kernel);
    throw Fault{FaultKind::disagreement,
                text("it refuses a call that the kernel for ", reference->name, " serves"),
                "a result", error.what()};
  }

  void warn_of_refusal(size_t level, const Call& call, const Error& error) {
    const auto warn = [&](const char* kind, const char* remark) {
      if (!sent_.insert({kind, text(level)}).second) return;
      send({"warning", text(level), kind,
            text(error.what(), " (for ", format_call(*chain_[level], call, 0), "); ", remark)});
    };
    if (error.code() == ErrorCode::failed) {
      warn("exception", "if it means to refuse the call, use opdock::require");
    } else if (level > 0 && error.code() != ErrorCode::unimplemented) {
      warn("refused-gradient", "but its forward op serves that call");
    }
  }

  void run_stages(size_t level, const Baseline& baseline) {
    const std::string kernel = baseline.kernel != nullptr ? text(baseline.kernel->index) : "";
    // If the op refuses the changed arguments that a stage tries, only that stage ends.
    const auto run_stage = [&](Stage stage, const auto& check) {
      try {
        if (wants(baseline.op, stage)) check(baseline);
      } catch (const Error&) {
        return;
      }
    };
    const auto check_values = [&] {
      run_stage(Stage::agreement, [&](const Baseline&) { compare_with_python(level, baseline); });
      run_stage(Stage::agreement, check_agreement);
    };
    const auto check_slopes = [&](const Baseline&) {
      if (baseline.op.backward != nullptr && check_gradient(baseline, extreme_ != Extreme::none))
        send_once({"gradient", text(level)});
    };
    if (extreme_ != Extreme::none) {
      const bool is_finite = extreme_ > Extreme::masked;
      if (pass_ == Pass::memory) {
        if (size_ < most_small) run_stage(Stage::memory, check_memory);
        if (baseline.observations.has_run) send({"ran", text(level), kernel, text(case_index_)});
      } else if (level == 0 || is_finite || extreme_ == Extreme::masked) {
        // The code for strides, and that which merges the threads' results, may each drop a NaN.
        if (extreme_ == Extreme::nan) {
          run_stage(Stage::strides, check_strides);
          run_stage(Stage::threads, [&](const Baseline&) { check_threads(baseline, 0); });
        }
        check_values();
        if (is_finite && size_ < most_small) run_stage(Stage::gradient, check_slopes);
      }
    } else if (pass_ == Pass::memory) {
      run_stage(Stage::memory, check_memory);
      size_limit_.note(size_, runner_.observations().seconds);
      if (shape_checks_[{level, std::min<int64_t>(size_, 2)}]++ < 24)
        run_stage(Stage::memory, check_shapes);
      if (baseline.observations.has_run) send({"ran", text(level), kernel, text(case_index_)});
      if (baseline.op.is_pure()) send_results(baseline);
    } else if (pass_ == Pass::history) {
      if (!is_priming_)
        run_stage(Stage::history, [&](const Baseline&) { compare_with_first_pass(baseline); });
    } else if (size_ > most_varied && !test_run_.is_thorough) {
      run_stage(Stage::threads, [&](const Baseline&) { check_threads(baseline, 0); });
      check_values();
    } else {
      run_stage(Stage::strides, check_strides);
      run_stage(Stage::threads,
                [&](const Baseline&) { check_threads(baseline, test_run_.is_thorough ? 8 : 1); });
      run_stage(Stage::outputs, check_outputs);
      check_values();
      run_stage(Stage::gradient, check_slopes);
      if (size_ < most_small) run_stage(Stage::sharding, check_sharding);
    }
  }

  void compare_with_python(size_t level, const Baseline& baseline) {
    const OpUnderTest& op = baseline.op;
    if (op.python_reference == nullptr || !op.is_pure() || !baseline.observations.has_run) return;
    // A reference that loops in Python is spared the large cases.
    const double estimate = python_seconds_per_element_ * static_cast<double>(size_);
    if (estimate > 0.3 && !runner_.has_given_values()) return;
    const auto start = std::chrono::steady_clock::now();
    try {
      check_python_agreement(baseline);
    } catch (const Error& error) {
      if (!sent_.insert({"python error", text(level)}).second) return;
      return send({"python", text(level),
                   text(error.what(), " (for ", format_call(op, baseline.call, 0), ')')});
    }
    send_once({"python", text(level), ""});
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (size_ >= most_small)
      python_seconds_per_element_ = elapsed.count() / static_cast<double>(size_);
  }

  std::string key_of(const Baseline& baseline) const {
    return text(case_index_, ' ', baseline.op.name, ' ',
                baseline.kernel != nullptr ? baseline.kernel->index : 0, ' ',
                digest(baseline.call));
  }

  void send_results(const Baseline& baseline) const {
    const Results& results = baseline.results;
    if (size_ > most_compared || largest_size(results) > most_compared) return;
    Record record{"result", key_of(baseline)};
    for_each_array(results, [&](const Array& array, size_t, size_t) {
      record.emplace_back(array.bytes.begin(), array.bytes.end());
    });
    send(record);
  }

  void compare_with_first_pass(const Baseline& baseline) const {
    const auto found = first_results_.find(key_of(baseline));
    if (found == first_results_.end()) return;
    Results earlier = baseline.results;
    auto bytes = found->second.begin() + 2;
    for_each_array(earlier, [&](Array& array, size_t, size_t) {
      if (bytes == found->second.end()) return;
      if (bytes->size() != array.bytes.size()) {
        array = {array.dtype, {static_cast<int64_t>(bytes->size() / array.dtype.size())}};
      }
      array.bytes.assign(bytes->begin(), bytes->end());
      ++bytes;
    });
    if (const auto difference = baseline.compare(earlier)) {
      baseline.fail({}, FaultKind::earlier_call, "its result depends on the calls that came before",
                    *difference);
    }
  }

  const TestRun& test_run_;
  std::vector<const OpUnderTest*> chain_;
  Pass pass_;
  const FirstPassResults& first_results_;
  Runner runner_;
  SizeLimit size_limit_;
  std::set<Record> sent_;
  std::set<size_t> refused_;
  std::map<std::pair<size_t, int64_t>, int> shape_checks_;
  size_t case_index_ = 0;
  int64_t size_ = 0;
  Extreme extreme_ = Extreme::none;
  double python_seconds_per_element_ = 0;
  bool is_priming_ = false;
};

}  // namespace

std::optional<Failure> TestRun::run(const std::vector<Case>& given) {
  const std::vector<const OpUnderTest*> chain = root.chain();
  std::vector<Case> cases = given;
  std::vector<size_t> all(cases.size());
  std::iota(all.begin(), all.end(), 0);
  std::vector<size_t> accepted;
  FirstPassResults first_results;

  const auto is_needed = [&](Stage first, Stage last) {
    for (const OpUnderTest* op : chain) {
      for (auto stage = static_cast<int>(first); stage <= static_cast<int>(last); ++stage) {
        if (!skipped.contains({op, Stage{stage}})) return !accepted.empty();
      }
    }
    return false;
  };
  for (const Pass pass : {Pass::memory, Pass::history, Pass::results}) {
    if (pass == Pass::history && !is_needed(Stage::history, Stage::history)) continue;
    if (pass == Pass::results && !is_needed(Stage::strides, Stage::sharding)) continue;
    const Outcome outcome = run_in_child(
        [&] {
          PassRunner(*this, pass, first_results).run(cases, pass == Pass::memory ? all : accepted);
        },
        time_limit);
    for (const Record& record : outcome.records) {
      const auto number = [&](size_t field) { return std::stoul(record[field]); };
      if (record[0] == "result") first_results[record[1]] = record;
      if (record[0] == "accepted")
        cases[accepted.emplace_back(number(1))].distribution = distributions[number(2)];
      if (record[0] == "gradient") coverage[chain[number(1)]].has_confirmed_gradient = true;
      if (record[0] == "warning") coverage[chain[number(1)]].warnings.emplace(record[2], record[3]);
      if (record[0] == "python") {
        Coverage& covered = coverage[chain[number(1)]];
        covered.has_met_python_reference |= record[2].empty();
        if (covered.python_error.empty()) covered.python_error = record[2];
      }
      if (record[0] == "refused" && pass == Pass::memory)
        coverage[chain[number(1)]].refusal = record[2];
      if (record[0] != "ran") continue;
      const OpUnderTest* op = chain[number(1)];
      coverage[op].cases.insert(number(3));
      if (!record[2].empty()) coverage[op].kernels.insert(&op->kernels[number(2)]);
    }
    if (!outcome.fault) continue;
    Failure failure = read_failure(*outcome.fault);
    failure.case_index = std::max(child_state().case_index, 0);
    failure.call = cases[*failure.case_index].call;
    return failure;
  }
  return std::nullopt;
}

}  // namespace opdock::checker
