// The gradient stage: compares a backward op with finite differences of its forward op.

#include <algorithm>
#include <cmath>

#include "hosts/check/cases/values.h"
#include "hosts/check/stages/stages.h"

namespace opdock::checker {
namespace {

// The loss is the sum of the outputs times their gradients. With complex numbers taken as pairs,
// its slope is the gradient as PyTorch defines it.
class Loss {
 public:
  Loss(const Baseline& baseline, const Call& backward) : baseline_(baseline), call_(baseline.call) {
    for (size_t i = 0; i < backward.size(); ++i) {
      const auto [kind, index] = baseline.op.info->backward_args[i];
      if (kind != OPDOCK_SOURCE_OUTPUT_GRAD) continue;
      for (size_t item = 0; item < backward[i].tensors.size(); ++item) {
        add_term(index, item, backward[i].tensors[item]);
      }
    }
    for_each_array(call_, [&](const Array& array, size_t, size_t) {
      epsilon_ = std::max(epsilon_, epsilon_of(array.dtype));
    });
    growth_ =
        std::sqrt(1 + largest_size(call_) / std::max<int64_t>(largest_size(baseline.results), 1));
  }

  bool has_slope() const { return !terms_.empty() && is_finite_; }
  double epsilon() const { return epsilon_; }
  double largest_output() const { return largest_output_; }
  double largest_weight() const { return largest_weight_; }

  struct Change {
    double value = 0;
    double rounding = 0;  // how much of it may be noise
  };

  // How much the loss changes when one input number moves by `step`; NaN if the op refuses that.
  // Output elements that don't change add nothing to the estimate of rounding.
  Change change(size_t arg, size_t item, int64_t index, double step) {
    Array& input = call_[arg].tensors[item];
    const double original = input.number(index);
    input.set_number(index, original + step);
    Results moved;
    try {
      moved = baseline_.rerun(call_);
    } catch (const Error&) {
      moved.clear();
    }
    input.set_number(index, original);

    Change change{moved.empty() ? NAN : 0};
    for (size_t t = 0; !moved.empty() && t < terms_.size(); ++t) {
      const Term& term = terms_[t];
      const std::vector<double> values = std::move(moved[term.index][term.item]).dense().numbers();
      if (values.size() != term.values.size()) return {NAN};
      for (size_t i = 0; i < values.size(); ++i) {
        const double before = term.values[i];
        if (values[i] == before) continue;
        change.value += term.weights[i] * (values[i] - before);
        change.rounding += std::pow(term.weights[i] * before, 2);
      }
    }
    change.rounding =
        epsilon_ * growth_ * (std::sqrt(change.rounding) + largest_weight_ * (1 + largest_output_));
    return change;
  }

 private:
  struct Term {
    size_t index;
    size_t item;
    std::vector<double> weights;
    std::vector<double> values;
  };

  void add_term(size_t index, size_t item, const Array& gradient) {
    if (!is_inexact(gradient.dtype)) return;
    const Term& term = terms_.emplace_back(index, item, gradient.numbers(),
                                           baseline_.results[index][item].dense().numbers());
    epsilon_ = std::max(epsilon_, epsilon_of(gradient.dtype));
    for (size_t i = 0; i < term.values.size(); ++i) {
      largest_weight_ = std::max(largest_weight_, std::abs(term.weights[i]));
      largest_output_ = std::max(largest_output_, std::abs(term.values[i]));
      is_finite_ &= std::isfinite(term.values[i]);
    }
  }

  const Baseline& baseline_;
  Call call_;
  std::vector<Term> terms_;
  double epsilon_ = 0;
  double growth_ = 1;
  double largest_weight_ = 0;
  double largest_output_ = 0;
  bool is_finite_ = true;
};

struct Verdict {
  enum { right, wrong, undecided } kind;
  double slope = 0;
};

// A gradient is wrong only if, at two step sizes, the slopes from the left, from the right and
// across agree far better with each other than with it. At a kink, tie, jump or pole they do not.
Verdict compare_with_slopes(Loss& loss, size_t arg, size_t item, int64_t index, double claim,
                            double unit, double room) {
  const bool is_double = loss.epsilon() < 0x1p-23;
  const bool is_half = loss.epsilon() > 0x1p-23;
  // Even a float64 kernel may well call a function that computes in float32.
  const double tolerance = is_double ? 1e-4 : is_half ? 8 * loss.epsilon() : 5e-4;
  std::vector<int> exponents = is_double ? std::vector{-14, -10, -7, -20}
                               : is_half ? std::vector{-3, -2, -5}
                                         : std::vector{-8, -6, -10, -13};
  // A function may vary on a small scale even at a large input, as sin does, so try a small
  // absolute step too.
  if (!is_double && !is_half && unit > 1) exponents.push_back(-13 - std::ilogb(unit));
  Verdict verdict{Verdict::undecided};
  int mismatches = 0;
  double nearest = INFINITY;
  for (const int exponent : exponents) {
    const double step = std::ldexp(unit, exponent);
    if (2 * step > room) continue;
    const auto at = [&](int steps) { return loss.change(arg, item, index, steps * step); };
    const Loss::Change right = at(1);
    const Loss::Change left = at(-1);
    const double across = (right.value - left.value) / (2 * step);
    if (!std::isfinite(across)) continue;
    const double miss = std::isnan(claim) ? INFINITY : std::abs(across - claim);
    const double allowed = tolerance * std::abs(across) + 2e-5 * loss.largest_weight();
    const double rounding = right.rounding / step;
    if (miss <= allowed + std::min(rounding, allowed)) return {Verdict::right};
    // A step function such as round has a gradient of 0, but looks like a slope over a large step.
    if (claim == 0 && (right.value == 0 || left.value == 0)) return {Verdict::undecided};

    const double from_right = (4 * right.value - at(2).value) / (2 * step);
    const double from_left = (at(-2).value - 4 * left.value) / (2 * step);
    const double spread = std::abs(from_right - across) + std::abs(from_left - across);
    nearest = std::min(nearest, miss);
    // A step across a pole gives slopes that are all nonsense, however far the claim is from them.
    // A gradient may be NaN at a kink, so rounding must not be able to hide one.
    const double hidden = std::isfinite(claim) ? 8 * rounding : 0;
    if (spread > std::abs(across) / 4 + allowed + hidden) continue;
    if (miss > allowed + 4 * spread + 2 * rounding && mismatches++ == 0) verdict.slope = across;
  }
  // If one step size comes much nearer to the gradient, the others were too coarse or too fine.
  if (mismatches >= 2 && !(nearest < std::abs(verdict.slope - claim) / 3))
    verdict.kind = Verdict::wrong;
  return verdict;
}

// Which elements to test: the first and last, where loops go wrong, those with the smallest and the
// largest gradient, and random ones. Each costs two runs or more, so a large call gets fewer.
std::vector<int64_t> sample(const std::vector<double>& gradient, int64_t call_size,
                            Random& random) {
  const auto count = std::ssize(gradient);
  if (count == 0) return {};
  const auto by_size = [](double value) { return std::abs(value); };
  std::vector<int64_t> indices{count - 1, random.below(count)};
  if (call_size < 50'000) {
    indices.push_back(std::ranges::min_element(gradient, {}, by_size) - gradient.begin());
  }
  if (call_size < 2'000) {
    indices.push_back(0);
    indices.push_back(std::ranges::max_element(gradient, {}, by_size) - gradient.begin());
  }
  for (int i = 0; call_size < 512 && i < 3; ++i) indices.push_back(random.below(count));
  std::ranges::sort(indices);
  indices.erase(std::ranges::unique(indices).begin(), indices.end());
  return indices;
}

const Kernel* backward_kernel(const Baseline& baseline, const Call& call) {
  const std::vector<const Kernel*>& fitting = baseline.runner.fitting(*baseline.op.backward, call);
  require(!fitting.empty(), "no kernel");
  const auto matches_forward = [&](const Kernel* kernel) {
    return kernel != nullptr && kernel->is_own && device_of(kernel) == device_of(baseline.kernel);
  };
  const auto found = std::ranges::find_if(fitting, matches_forward);
  return found != fitting.end() ? *found : fitting.back();
}

class GradientCheck {
 public:
  GradientCheck(const Baseline& forward, const Baseline& backward, bool is_extreme)
      : forward_(forward),
        backward_(backward),
        loss_(forward, backward.call),
        random_{forward.seed},
        is_extreme_(is_extreme) {}

  bool run() {
    for_each_array(backward_.results, [&](const Array& gradient, size_t output, size_t item) {
      const size_t arg = forward_.op.info->backward_outputs[output];
      if (item < forward_.call[arg].tensors.size()) check(gradient.dense(), output, arg, item);
    });
    return has_confirmed_;
  }

 private:
  void check(const Array& gradient, size_t output, size_t arg, size_t item) {
    const Array& input = forward_.call[arg].tensors[item];
    const std::string name = tensor_name(backward_.op.output(output), item);
    const std::string input_name = tensor_name(forward_.op.arg(arg), item);
    if (input.rows || !is_inexact(input.dtype) || !loss_.has_slope()) return;
    if (gradient.shape != input.shape || gradient.dtype.is_complex() != input.dtype.is_complex()) {
      publish_call(backward_.op, backward_.kernel);
      throw Fault{FaultKind::wrong_shape, text(name, " is not shaped like ", input_name),
                  input.describe(0), gradient.describe(0)};
    }
    const auto [low, high] =
        declared_interval(forward_.op, forward_.call, arg).value_or(Interval{-INFINITY, INFINITY});
    const std::vector<double> claims = gradient.numbers();
    if (is_extreme_ && loss_.epsilon() > 0x1p-23) return;
    std::vector<int64_t> indices;
    if (!is_extreme_) indices = sample(claims, largest_size(forward_.call), random_);
    for (int64_t i = 0, found = 0; i < std::ssize(claims) && found < 3; ++i) {
      if (std::isfinite(claims[i])) continue;
      indices.push_back(i);
      ++found;
    }
    for (const int64_t index : indices) {
      const double value = input.number(index);
      const double unit = std::min(std::max(std::abs(value), 1.0), high - low);
      if (!(unit > 0) || std::isinf(unit)) continue;
      const Verdict verdict =
          compare_with_slopes(loss_, arg, item, index, claims[index], std::exp2(std::ilogb(unit)),
                              std::min(value - low, high - value));
      has_confirmed_ |= verdict.kind == Verdict::right;
      if (verdict.kind != Verdict::wrong) continue;

      // The backward kernel has its own rounding, which a pole or a cancellation magnifies.
      Results corrected = backward_.results;
      corrected[output][item] = gradient;
      corrected[output][item].set_number(index, verdict.slope);
      if (std::isfinite(claims[index])
              ? !backward_.compare(corrected)
              : may_overflow(gradient.dtype, claims[index], verdict.slope)) {
        continue;
      }

      child_state().input.assign(text(child_state().input.str(), describe_output_gradients(),
                                      describe_inputs_at(input, index)));
      forward_.fail(
          {}, FaultKind::wrong_gradient,
          text(backward_.op.name, " gives a wrong gradient for ", input_name),
          {text(name, gradient.position(index), " = ", verdict.slope, ", by finite differences"),
           quote(name, gradient, index)});
    }
  }

  // Finite differences underestimate a slope that bends, so they need not reach the range's end.
  // float16's steps are so wide that they may miss a pole altogether.
  bool may_overflow(DType dtype, double claim, double slope) const {
    const bool leaves_range = backward_.observations.leaves_range;
    if (dtype == dtype_of<Float16>()) return std::isinf(claim) || leaves_range;
    return leaves_range && std::max(std::abs(slope), loss_.largest_output()) > huge_float32;
  }

  // A fault may lie at one point, such as a == b, and a large input's values are not shown.
  std::string describe_inputs_at(const Array& input, int64_t index) const {
    if (input.number_count() <= most_values_shown) return {};
    std::string values;
    for (size_t arg = 0; arg < forward_.call.size(); ++arg) {
      const Arrays& tensors = forward_.call[arg].tensors;
      for (size_t item = 0; item < tensors.size(); ++item) {
        const Array& other = tensors[item];
        if (other.shape != input.shape || other.number_count() != input.number_count() ||
            !other.has_values())
          continue;
        values += (values.empty() ? "; " : ", ") +
                  quote(tensor_name(forward_.op.arg(arg), item), other, index);
      }
    }
    return values;
  }

  std::string describe_output_gradients() const {
    Call gradients = backward_.call;
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (forward_.op.info->backward_args[i].kind != OPDOCK_SOURCE_OUTPUT_GRAD) gradients[i] = {};
    }
    return "; " + format_call(backward_.op, gradients, most_values_shown);
  }

  const Baseline& forward_;
  const Baseline& backward_;
  Loss loss_;
  Random random_;
  bool is_extreme_;
  bool has_confirmed_ = false;
};

}  // namespace

bool check_gradient(const Baseline& baseline, bool is_extreme) {
  // Some inputs of a backward op are saved by its forward op. Those can't be varied apart from the
  // other inputs, so finite differences don't apply.
  const auto is_saved = [](const Argument& arg) {
    return arg.is_intermediate && !arg.tensors.empty();
  };
  if (!baseline.op.is_pure() || std::ranges::any_of(baseline.call, is_saved)) return false;
  const Call call = backward_call(baseline.op, baseline.call, baseline.results, baseline.seed);
  for (size_t i = 0; i < call.size(); ++i) {
    const OpdockArgInfo& arg = baseline.op.backward->arg(i);
    if (arg.type != OPDOCK_VALUE_TENSOR || !call[i].tensors.empty() ||
        cli::has_flag(arg, OPDOCK_ARG_OPTIONAL | OPDOCK_ARG_LIST)) {
      continue;
    }
    baseline.fail({}, FaultKind::wrong_gradient,
                  text(baseline.op.backward->name, " can't do without ", arg.name,
                       ", which this call lacks; its kernels must take it as a std::optional"),
                  {});
  }
  try {
    const Baseline backward(baseline.runner, *baseline.op.backward, backward_kernel(baseline, call),
                            call, baseline.seed);
    return GradientCheck(baseline, backward, is_extreme).run();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace opdock::checker
