#include "hosts/engines/substitution/trial.h"

#include <algorithm>
#include <chrono>

namespace opdock::substitution {
namespace {

using Verdict = Decision::Verdict;

constexpr const char* no_evidence = "its inputs can't tell a right result from a wrong one";

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

class TrialRun {
 public:
  TrialRun(Route& route, EngineCall& call) : route_(route), call_(call) {}

  Trial run(bool compares, bool times) {
    if (compares && !note_fills()) return undecided(no_evidence);
    engine_results_ = call_.run_engine().results;
    has_run_engine_ = true;
    if (const auto contradiction = route_.find_contradiction(engine_results_)) {
      decision_.difference = *contradiction;
      return decided(Verdict::other_shape);
    }
    if (!learn_orders()) return decided(Verdict::other_strides);
    try {
      route_.lay_out(decision_.orders);
      decision_.nested = route_.run_observed(call_, engine_results_);
      if (!call_.accepts_results()) return undecided(no_evidence);
      if (compares) {
        if (std::optional<Trial> objection = compare_results()) return *std::move(objection);
      }
      return decided(times ? race() : Verdict::right);
    } catch (const WrongShape& wrong) {
      return differs(wrong.difference);
    } catch (const Error& error) {
      return undecided(text("it has failed: ", error.what()));
    }
  }

 private:
  Trial undecided(std::string why) const { return {{}, std::move(why), has_run_engine_}; }
  Trial decided(Verdict verdict) {
    decision_.verdict = verdict;
    decision_.kernel = route_.kernel_name();
    return {std::move(decision_), "", true};
  }
  Trial differs(std::string difference) {
    decision_.difference = std::move(difference);
    return decided(Verdict::differs);
  }

  // The tensor itself, or a row-major copy that lasts as long as the trial.
  OpdockTensor on_cpu(const OpdockTensor& tensor) {
    if (tensor.device.type == OPDOCK_DEVICE_CPU) return tensor;
    const OpdockTensor* copy = nullptr;
    check(opdock_tensor_empty(route_.runtime(), {tensor.shape, static_cast<size_t>(tensor.rank)},
                              tensor.dtype, Device::cpu(), &copy));
    copies_.push_back(Tensor::adopt(copy));
    check(opdock_tensor_copy(route_.runtime(), copy, &tensor, call_.options().stream));
    wait();
    return *copy;
  }

  void wait() {
    if (call_.device.is_cpu()) return;
    check(opdock_wait_for_stream(route_.runtime(), call_.device, call_.options().stream));
  }

  // Returns whether the inputs can be evidence. The first must vary. Another may be all zeros or
  // all ones, as a new model's biases are, if later calls can be checked for the same.
  bool note_fills() {
    for_each_tensor(call_.arguments, [&](const OpdockTensor& x) { inputs_.push_back(on_cpu(x)); });
    for (size_t i = 0; i < inputs_.size(); ++i) {
      decision_.fills.push_back(fill_of(inputs_[i]));
      if (i == route_.first_input && !is_varied(inputs_[i])) return false;
      if (decision_.fills.back() != Fill::other && !call_.device.is_cpu()) return false;
    }
    return true;
  }

  bool learn_orders() {
    return std::ranges::all_of(engine_results_, [&](const OpdockTensor& result) {
      const std::optional<AxisOrder> order = axis_order_of(result);
      if (order) decision_.orders.push_back(*order);
      return order.has_value();
    });
  }

  // Nothing if the results show that the kernel is right.
  std::optional<Trial> compare_results() {
    bool is_evidence = false;
    for (size_t i = 0; i < engine_results_.size(); ++i) {
      if (!DType(engine_results_[i].dtype)) continue;
      const OpdockTensor theirs = on_cpu(engine_results_[i]);
      const Comparison comparison = compare(on_cpu(route_.result(i)), theirs);
      is_evidence = is_evidence || is_varied(theirs);
      if (comparison.agrees) continue;
      if (call_.is_engine_imprecise()) return undecided("the engine is set to a lower precision");
      if (comparison.largest_difference <= rounding_noise(inputs_) ||
          may_be_overflow(comparison, inputs_)) {
        return undecided(no_evidence);
      }
      return differs(comparison.example);
    }
    return is_evidence ? std::nullopt : std::optional(undecided(no_evidence));
  }

  // The two take turns, and the best time of each counts: noise only ever adds time. Short calls
  // get many turns, and long ones more than two only while the race is close.
  Verdict race() {
    double own = std::numeric_limits<double>::infinity();
    double engine = own;
    double engine_alone = own;
    const double start = now();
    for (int turns = 1; turns <= 50; ++turns) {
      const double before = now();
      const double overhead = call_.run_engine().overhead;
      wait();
      const double between = now();
      route_.run(call_);
      wait();
      const double after = now();
      own = std::min(own, after - between);
      engine = std::min(engine, between - before);
      engine_alone = std::min(engine_alone, between - before - overhead);
      const bool is_clear = own < 0.8 * engine || own > 3 * engine;
      if (turns >= (is_clear ? 2 : 6) && after - start > 5e-4) break;
    }
    decision_.seconds_gained = engine_alone - own;
    return own < call_.time_allowed * engine ? Verdict::faster : Verdict::slower;
  }

  Route& route_;
  EngineCall& call_;
  Decision decision_;
  bool has_run_engine_ = false;
  std::span<const OpdockTensor> engine_results_;
  std::vector<OpdockTensor> inputs_;
  std::vector<Tensor> copies_;
};

}  // namespace

Trial run_trial(Route& route, EngineCall& call, bool compares, bool times) {
  return TrialRun(route, call).run(compares, times);
}

bool has_same_fills(const Decision& decision, const EngineCall& call) {
  bool is_same = true;
  size_t index = 0;
  for_each_tensor(call.arguments, [&](const OpdockTensor& tensor) {
    const Fill fill = index < decision.fills.size() ? decision.fills[index++] : Fill::other;
    is_same = is_same && (fill == Fill::other || fill == fill_of(tensor));
  });
  return is_same;
}

}  // namespace opdock::substitution
