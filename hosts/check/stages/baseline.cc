#include "hosts/check/stages/baseline.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "hosts/check/call/python_reference.h"
#include "hosts/check/cases/values.h"

namespace opdock::checker {
namespace {

// The relative error that a result may have in a dtype with this epsilon, if each of its elements
// is a sum of that many terms. The 16-bit floats are expected to add up in float32.
double allowed_error(double epsilon, int64_t terms) {
  const double in_float32 = std::min(4e-6 + 3e-8 * static_cast<double>(terms), 3e-5);
  const double single = epsilon > 0x1p-23 ? 4 * epsilon : epsilon > 0x1p-52 ? in_float32 : 1e-11;
  return single + 2 * std::min(epsilon, 0x1p-23) * std::sqrt(terms);
}

double allowed_error(const Baseline& baseline, const Results& other, DType coarsest) {
  double epsilon = epsilon_of(coarsest);
  int64_t terms =
      largest_size(baseline.call) / std::max<int64_t>(largest_size(baseline.results), 1);
  const auto note = [&](const Array& array, size_t, size_t) {
    epsilon = std::max(epsilon, epsilon_of(array.dtype));
    for (const int64_t size : array.shape) terms = std::max(terms, size);
  };
  for_each_array(baseline.call, note);
  for_each_array(baseline.results, note);
  for_each_array(other, note);
  return allowed_error(epsilon, terms);
}

// The results of a call whose inputs are perturbed by a relative error. How far they move measures
// the call's conditioning. That accounts for long sums, cancellation, poles and thresholds, with no
// knowledge of the op.
class Perturbations {
 public:
  Perturbations(const Baseline& baseline, double error) : baseline_(baseline), error_(error) {}

  // The perturbations come in opposite pairs, so that one of a pair crosses any threshold that is
  // near.
  const std::vector<Results>& results() {
    for (; count_ < wanted_; ++count_) {
      Call call = baseline_.call;
      Random random{baseline_.seed, count_ / 2};
      for_each_array(call, [&](Array& array, size_t, size_t) {
        if (!is_inexact(array.dtype)) return;
        std::vector<double> values = array.numbers();
        for (double& value : values) {
          const double move = error_ * (random.flip() ? 1 : -1) * (0.5 + random.fraction());
          const double moved = value * (count_ % 2 == 0 ? 1 + move : 1 - move);
          if (can_hold(array.dtype, moved)) value = moved;
        }
        array.set_numbers(values);
      });
      try {
        Results moved = baseline_.rerun(call);
        if (std::ranges::equal(moved, baseline_.results, {}, &Arrays::size, &Arrays::size)) {
          results_.push_back(std::move(moved));
        }
      } catch (const Error&) {
        continue;  // the perturbed input is outside the op's domain
      }
    }
    return results_;
  }

  // Where a result is chaotic, as the sine of a huge number is, a few perturbations may all land
  // near it by chance. Gives false if there are to be no more.
  bool ask_for_more() { return !baseline_.is_costly() && std::exchange(wanted_, 32) != 32; }

  bool moves_shape(size_t index, size_t item) {
    return std::ranges::any_of(results(), [&](const Results& perturbed) {
      return perturbed[index][item].shape != baseline_.results[index][item].shape;
    });
  }

  // The furthest that each of an output's numbers moves from its unperturbed value.
  std::vector<double> deviation(size_t index, size_t item, const std::vector<double>& unperturbed) {
    std::vector<double> deviation(unperturbed.size(), moves_shape(index, item) ? INFINITY : 0);
    for (const Results& perturbed : results()) {
      const std::vector<double> moved = perturbed[index][item].dense().numbers();
      for (size_t i = 0; i < std::min(moved.size(), deviation.size()); ++i) {
        deviation[i] = std::isfinite(moved[i])
                           ? std::max(deviation[i], std::abs(moved[i] - unperturbed[i]))
                           : INFINITY;
      }
    }
    return deviation;
  }

 private:
  const Baseline& baseline_;
  double error_;
  uint64_t count_ = 0;
  uint64_t wanted_ = 8;
  std::vector<Results> results_;
};

// Of the floats in a call or its results.
struct Magnitudes {
  template <class CallOrResults>
  explicit Magnitudes(const CallOrResults& all) {
    for_each_array(all, [&](const Array& array, size_t, size_t) {
      if (!is_inexact(array.dtype)) return;
      for (const double value : array.numbers()) {
        are_finite &= std::isfinite(value);
        if (!std::isfinite(value) || value == 0) continue;
        largest = std::max(largest, std::abs(value));
        smallest = std::min(smallest, std::abs(value));
      }
    });
  }

  double largest = 0;  // of those that are finite and not 0
  double smallest = INFINITY;
  bool are_finite = true;
};

ReferenceResults wait_for_python(const OpUnderTest& op, const Call& call) {
  const auto end_wait = [](ChildState* state) { state->waits_for_python = false; };
  const std::unique_ptr<ChildState, decltype(end_wait)> state(&child_state());
  state->waits_for_python = true;
  return call_python_reference(op, call);
}

class Comparison {
 public:
  Comparison(const Baseline& baseline, const Results& other, DType coarsest = {})
      : baseline_(baseline),
        other_(other),
        error_(allowed_error(baseline, other, coarsest)),
        perturbations_(baseline, error_) {}

  Comparison(const Baseline& baseline, const Baseline& candidate, DType coarsest)
      : Comparison(baseline, candidate.results, coarsest) {
    candidate_perturbations_.emplace(candidate, error_);
    candidate_ = &candidate;
  }

  std::optional<Difference> find() {
    for (size_t index = 0; index < other_.size(); ++index) {
      const OpdockArgInfo& output = baseline_.op.output(index);
      const Arrays& expected = baseline_.results[index];
      if (expected.empty() || other_[index].empty()) continue;  // skipped, or optional
      if (expected.size() != other_[index].size()) {
        return Difference{text(output.name, " has ", expected.size(), " tensors"),
                          text(output.name, " has ", other_[index].size())};
      }
      for (size_t item = 0; item < expected.size(); ++item) {
        if (expected[item] == other_[index][item] || is_opaque(output, expected[item])) continue;
        std::optional<Difference> found = compare_array(index, item);
        if (found && perturbations_.ask_for_more()) found = compare_array(index, item);
        if (found) return found;
      }
    }
    return std::nullopt;
  }

 private:
  std::optional<Difference> compare_array(size_t index, size_t item) {
    const std::string name = tensor_name(baseline_.op.output(index), item);
    const Array expected = baseline_.results[index][item].dense();
    const Array actual = other_[index][item].dense();
    if (expected.shape != actual.shape) {
      if (perturbations_.moves_shape(index, item)) return std::nullopt;
      return Difference{text(name, " has shape ", Span<const int64_t>(expected.shape)),
                        text(name, " has shape ", Span<const int64_t>(actual.shape))};
    }
    if (expected.dtype.is_complex() != actual.dtype.is_complex()) return std::nullopt;

    const std::vector<double> wanted = expected.numbers();
    const std::vector<double> got = actual.numbers();
    const double error = is_inexact(expected.dtype) || is_inexact(actual.dtype) ? error_ : 0;
    const bool are_int64 = error == 0 && expected.dtype.bits == 64 && actual.dtype.bits == 64;
    // Terms that cancel leave an error that is not in proportion to the result: that of terms near
    // 1, as in 1 - tanh(x), or of the inputs, as in log(exp(x)) - x. One huge number must not
    // excuse all others, so beyond `most_scale` only perturbations count.
    const double most_scale = baseline_.runner.has_given_values() ? 10 : 1e4;
    const double size = std::min(root_mean_square(wanted), most_scale);
    const double term_error = error > 1e-6 ? std::max(error, 3e-5) : error;
    const double floor = error * size + 0.1 * term_error;
    std::vector<double> deviation;
    std::vector<double> noise;
    for (size_t i = 0; i < wanted.size(); ++i) {
      const auto difference = [&] {
        return Difference{quote(name, expected, i), quote(name, actual, i)};
      };
      if (got[i] == wanted[i]) {
        const bool may_be_rounded = are_int64 && std::abs(got[i]) >= 0x1p53;
        if (may_be_rounded && expected.format(i) != actual.format(i)) return difference();
        continue;
      }
      if (!std::isfinite(wanted[i])) {
        // NaN says nothing of what an infinity should be, and parts of one may add up to NaN.
        if (!std::isfinite(got[i]) && (std::isnan(wanted[i]) || candidate_ == nullptr)) continue;
        if (is_surely_not_finite(index, item, i, got[i])) return difference();
        continue;
      }
      const double excess = std::abs(got[i] - wanted[i]) - error * std::abs(wanted[i]) - floor;
      if (excess <= 0 || is_lost_to_range(wanted[i], got[i], actual.dtype)) continue;
      const double term = std::min(inputs().largest, most_scale);
      if (excess <= term_error * term / 32) continue;
      // A gradient may cancel sums of products of its inputs, as where a softmax saturates.
      if (is_backward() && excess <= std::min(term_error, 3e-5) * term * term / 4) continue;
      if (deviation.empty()) deviation = perturbations_.deviation(index, item, wanted);
      if (excess <= 4 * deviation[i] || std::isinf(deviation[i])) continue;
      // A candidate with less precision may have some rounding noise where the exact result is
      // flat. Noise that is as large as the result comes from an unstable formula.
      if (candidate_ != nullptr &&
          excess < std::max(0.1, 16 * error) * (std::abs(wanted[i]) + size + 1)) {
        if (noise.empty()) noise = candidate_perturbations_->deviation(index, item, got);
        if (excess <= 4 * noise[i] && std::isfinite(noise[i])) continue;
      }
      return difference();
    }
    return std::nullopt;
  }

  // Whether `got` may come from an overflow or underflow that a correct kernel has too.
  bool is_lost_to_range(double wanted, double got, DType dtype) {
    if (!can_hold(dtype, wanted) && (!is_inexact(dtype) || !std::isfinite(got))) return true;
    if (candidate_ == nullptr) {
      return (got == 0 || !std::isfinite(got)) && baseline_.runner.has_left_range();
    }
    if (baseline_.runner.has_given_values()) return false;
    // The check has chosen values for which the true results come near an end of the range, as a
    // long product does. A value that has passed that end spoils those that follow from it.
    if (got == 0 && candidate_->observations.leaves_range &&
        outputs().smallest < (dtype == dtype_of<Float16>() ? 1e-4 : 1e-30)) {
      return true;
    }
    const double largest = std::max(inputs().largest, outputs().largest);
    if (largest > huge_float32 || (!outputs().are_finite && has_baseline_left_range())) {
      return can_hold(dtype, wanted);
    }
    return !std::isfinite(got) && !can_hold(dtype, largest);
  }

  bool has_baseline_left_range() {
    if (candidate_ == nullptr) return baseline_.runner.has_left_range();
    return baseline_.observations.leaves_range && inputs().are_finite &&
           !baseline_.runner.has_given_values();
  }

  // Whether the number is NaN or infinite by the op's formula, and not by rounding or overflow.
  bool is_surely_not_finite(size_t index, size_t item, int64_t i, double got) {
    if (has_baseline_left_range()) return false;
    // Libraries differ in the gradient at such an input, and in what they save for it.
    const bool is_saved = cli::has_flag(baseline_.op.output(index), OPDOCK_ARG_INTERMEDIATE);
    if (is_saved && !std::isfinite(got)) return false;
    if (is_backward() && !inputs().are_finite && !baseline_.runner.has_given_values()) return false;
    return std::ranges::all_of(perturbations_.results(), [&](const Results& results) {
      const Array& array = results[index][item];
      return !array.rows && i < array.number_count() && !std::isfinite(array.number(i));
    });
  }

  bool is_backward() const { return (baseline_.op.info->flags & OPDOCK_OP_BACKWARD) != 0; }
  const Magnitudes& inputs() { return inputs_ ? *inputs_ : inputs_.emplace(baseline_.call); }
  const Magnitudes& outputs() { return outputs_ ? *outputs_ : outputs_.emplace(baseline_.results); }

  static double root_mean_square(const std::vector<double>& values) {
    double sum = 0;
    for (const double value : values) sum += std::abs(value) < 1e30 ? value * value : 0;
    return std::sqrt(sum / std::max<size_t>(values.size(), 1));
  }

  const Baseline& baseline_;
  const Results& other_;
  double error_;
  Perturbations perturbations_;
  std::optional<Perturbations> candidate_perturbations_;
  const Baseline* candidate_ = nullptr;  // null if a kernel is compared with itself
  std::optional<Magnitudes> inputs_;
  std::optional<Magnitudes> outputs_;
};

}  // namespace

Baseline::Baseline(Runner& runner, const OpUnderTest& op, const Kernel* kernel, const Call& call,
                   uint64_t seed)
    : runner(runner),
      op(op),
      kernel(kernel),
      call(call),
      seed(seed),
      results(runner.run(op, kernel, call)),
      observations(runner.observations()) {}

Baseline Baseline::in_python() const {
  Baseline reference = *this;
  ReferenceResults reply = wait_for_python(op, call);
  reference.results = std::move(reply.results);
  reference.observations.leaves_range = reply.leaves_range;
  reference.is_python = true;
  return reference;
}

Results Baseline::rerun(const Call& other) const {
  return is_python ? wait_for_python(op, other).results : runner.run(op, kernel, other);
}

std::optional<Difference> Baseline::compare(const Results& other) const {
  return other == results ? std::nullopt : Comparison(*this, other).find();
}

std::optional<Difference> Baseline::compare_candidate(const Baseline& candidate,
                                                      DType coarsest) const {
  return candidate.results == results ? std::nullopt
                                      : Comparison(*this, candidate, coarsest).find();
}

void Baseline::expect_same(const Conditions& conditions, FaultKind kind,
                           const std::string& message) const {
  Results other;
  try {
    other = runner.run(op, kernel, call, conditions);
  } catch (const Error& error) {
    if (conditions.arrangement != Arrangement::dense && kernel->may_have_declined(error)) return;
    fail(conditions, kind, message, {"a result", error.what()});
  }
  if (!op.is_pure()) return;
  if (const auto difference = compare(other)) fail(conditions, kind, message, *difference);
}

void Baseline::fail(const Conditions& conditions, FaultKind kind, const std::string& message,
                    const Difference& difference) const {
  if (kind != FaultKind::earlier_call && op.is_pure()) {
    expect_same({}, FaultKind::earlier_call, "its result has changed over some more calls");
  }
  publish_call(op, kernel, conditions);
  throw Fault{kind, message, difference.expected, difference.actual};
}

std::string quote(const std::string& name, const Array& array, int64_t index) {
  return text(name, array.position(index), " = ", array.format(index));
}

}  // namespace opdock::checker
