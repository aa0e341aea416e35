#include "hosts/check/cases/accepted_inputs.h"

#include <algorithm>
#include <set>

#include "hosts/check/cases/attributes.h"
#include "hosts/check/cases/values.h"

namespace opdock::checker {
namespace {

constexpr size_t most_patterns = 16;
constexpr double most_elements = 9'000;

class InputSearch {
 public:
  InputSearch(Runner& runner, const OpUnderTest& op, uint64_t seed)
      : runner_(runner), op_(op), seed_(seed), random_{seed} {}

  AcceptedInputs run(const std::vector<TypeAssignment>& assignments) {
    if (assignments.empty()) return {};
    assignment_ = &assignments.front();
    // An op may rely on its examples to keep unsuitable inputs away.
    add_examples();
    // A kernel may serve only some attributes, and needs the sweep of sizes with those.
    const size_t first_served =
        std::ranges::find_if(accepted_.examples, [&](const Call& call) { return serves(call); }) -
        accepted_.examples.begin();
    if (patterns_.empty() || has_complete_rule(op_)) search_rule_patterns(assignments);
    for (size_t i = 0; i < patterns_.size(); ++i) {
      const bool is_example = i < accepted_.examples.size();
      accepted_.patterns.push_back({.pattern = patterns_[i],
                                    .attribute_values = find_attribute_values(patterns_[i]),
                                    .is_main = i == 0 || (is_example && i == first_served),
                                    .is_example = is_example});
    }
    return accepted_;
  }

 private:
  // The op's error if it refuses the call with every distribution of values, or else nothing.
  std::optional<std::string> find_refusal(const Call& call) {
    const std::string described = format_call(op_, call);
    child_state().candidate.assign(described);
    child_state().input.assign(described);
    try {
      publish_call(op_, nullptr);
      infer(op_, call);
    } catch (const Error& error) {
      return error.what();
    }
    std::optional<std::string> refusal;
    for (const Distribution distribution : distributions) {
      try {
        const std::vector<const Kernel*> fitting = runner_.fitting(op_, call);
        runner_.run(op_, fitting.empty() ? nullptr : fitting.back(),
                    with_values(op_, call, distribution, seed_));
        return std::nullopt;
      } catch (const Error& error) {
        refusal = refusal.value_or(error.what());
      }
    }
    return refusal;
  }

  bool serves(const Call& call) {
    const std::optional<Call> typed = retyped(runner_, op_, call, *assignment_);
    return typed && std::ranges::count(runner_.fitting(op_, *typed), assignment_->kernel) > 0;
  }

  bool accepts(const Call& call) {
    child_state().candidate.assign(format_call(op_, call));
    const std::optional<Call> typed = retyped(runner_, op_, call, *assignment_);
    latest_refusal_ = find_refusal(typed.value_or(call)).value_or("");
    if (accepted_.refusal.empty()) accepted_.refusal = latest_refusal_;
    return typed && latest_refusal_.empty();
  }

  std::vector<std::string> candidates(const Call& call, size_t arg) {
    std::vector<std::string> literals;
    try {
      literals = attribute_candidates(op_, call, arg);
    } catch (const Error&) {
      return {};  // the attribute's range refers to an axis that this call lacks
    }
    if (op_.arg(arg).type != OPDOCK_VALUE_STRING || op_.range_of(arg) != nullptr) return literals;
    Call probe = call;
    probe[arg].literal = "\"?\"";
    const bool takes_anything = accepts(probe);
    literals = quoted_words(text(latest_refusal_, ' ', op_.info->doc));
    if (takes_anything && literals.size() > 16) literals.resize(16);
    literals.emplace_back("\"\"");
    return literals;
  }

  // Finds values for the attributes that have no default, or whose default does not suit the
  // shapes.
  bool complete(Pattern& pattern, int attempts) {
    Call call = pattern.with_sizes(pattern.usual);
    for (int attempt = 0; attempt < attempts; ++attempt) {
      for (size_t arg = 0; arg < call.size(); ++arg) {
        const bool is_open =
            pattern.call[arg].literal.empty() && !op_.schema.args[arg].has_default();
        if (!is_open && (attempt == 0 || random_.flip())) {
          call[arg].literal = pattern.call[arg].literal;
        } else if (const auto literals = candidates(call, arg); !literals.empty()) {
          call[arg].literal =
              attempt < 4 ? literals[attempt % literals.size()] : random_.pick(literals);
        }
      }
      if (!accepts(call)) continue;
      for (size_t arg = 0; arg < call.size(); ++arg) pattern.call[arg].literal = call[arg].literal;
      return true;
    }
    return false;
  }

  void add_examples() {
    for (const std::string& example : op_.properties("example")) {
      const Call call = parse_call(op_, example);
      if (const auto refusal = find_refusal(call); refusal && op_.is_own) {
        throw Fault{FaultKind::refused_example, "it refuses its own example", "a result", *refusal};
      }
      accepted_.examples.push_back(call);
      patterns_.push_back(pattern_of_example(call));
    }
  }

  void search_rule_patterns(const std::vector<TypeAssignment>& assignments) {
    for (const TypeAssignment& assignment : assignments) {
      assignment_ = &assignment;
      add_rule_patterns();
      if (!patterns_.empty()) return;
    }
    assignment_ = &assignments.front();
  }

  // Each new pattern starts from the attributes of the first pattern, which the op has accepted.
  void add_rule_patterns() {
    const auto is_attribute = [](const OpdockArgInfo* arg) {
      return arg->type != OPDOCK_VALUE_TENSOR;
    };
    const bool has_attributes = std::ranges::any_of(cli::args_of(*op_.info), is_attribute);
    std::set<std::string> tried;
    for (Pattern& pattern : patterns_of_rule(op_, random_)) {
      if (patterns_.size() >= most_patterns) break;
      if (!tried.insert(format_call(op_, pattern.with_sizes(pattern.usual))).second) continue;
      for (size_t arg = 0; !patterns_.empty() && arg < pattern.call.size(); ++arg) {
        pattern.call[arg].literal = patterns_[0].call[arg].literal;
      }
      const int attempts = !has_attributes ? 1 : patterns_.empty() && tried.size() < 8 ? 40 : 4;
      if (complete(pattern, attempts) || complete_in_other_sizes(pattern, attempts)) {
        patterns_.push_back(pattern);
      }
    }
  }

  // For an op that wants its sizes equal, or multiples of a block.
  bool complete_in_other_sizes(Pattern& pattern, int attempts) {
    for (const int64_t size : {4, 3, 2, 8, 16, 32}) {
      std::ranges::fill(pattern.usual, size);
      if (!patterns_.empty() || pattern.largest_size(pattern.usual) > most_elements) break;
      if (complete(pattern, std::min(attempts, 4))) return true;
    }
    return false;
  }

  std::vector<AttributeValue> find_attribute_values(const Pattern& pattern) {
    std::vector<AttributeValue> attribute_values;
    const Call usual = pattern.with_sizes(pattern.usual);
    for (size_t arg = 0; arg < usual.size(); ++arg) {
      Call call = usual;
      for (const std::string& literal : candidates(usual, arg)) {
        call[arg].literal = literal;
        if (literal != literal_of(op_, usual, arg) && accepts(call))
          attribute_values.push_back({arg, literal});
      }
    }
    return attribute_values;
  }

  Runner& runner_;
  const OpUnderTest& op_;
  uint64_t seed_;
  Random random_;
  const TypeAssignment* assignment_ = nullptr;
  std::vector<Pattern> patterns_;
  std::string latest_refusal_;
  AcceptedInputs accepted_;
};

}  // namespace

AcceptedInputs find_accepted_inputs(Runner& runner, const OpUnderTest& op,
                                    const std::vector<TypeAssignment>& assignments, uint64_t seed) {
  return InputSearch(runner, op, seed).run(assignments);
}

}  // namespace opdock::checker
