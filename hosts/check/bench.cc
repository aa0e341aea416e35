// `opdock bench`: times each kernel of an op on the same shapes.

#include <opdock/c_api/kernels.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <iostream>
#include <list>
#include <map>

#include "hosts/check/call/python_reference.h"
#include "hosts/check/cases/given_call.h"
#include "hosts/check/cases/type_assignments.h"
#include "hosts/check/cases/values.h"
#include "hosts/check/commands.h"
#include "hosts/command/runtime/plugins.h"

namespace opdock::checker {
namespace {

constexpr int rounds = 7;

// "12.3 us", from a number and the units for each power of 1000.
std::string with_unit(double value, std::initializer_list<const char*> units) {
  const char* const* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= 1000;
  char digits[32];
  std::snprintf(digits, sizeof digits,
                value < 9.995   ? "%.2f"
                : value < 99.95 ? "%.1f"
                                : "%.0f",
                value);
  return text(digits, ' ', *unit);
}

std::string as_time(double seconds) { return with_unit(seconds * 1e9, {"ns", "us", "ms", "s"}); }

// A row of the table.
struct Timing {
  std::string name;
  std::vector<double> times;  // of one call, in each round
  size_t bytes;
  std::string copies;

  double median() const {
    std::vector<double> sorted = times;
    std::ranges::sort(sorted);
    return sorted[sorted.size() / 2];
  }

  std::array<std::string, 5> row(double best) const {
    char ratio[32];
    std::snprintf(ratio, sizeof ratio, "%.2f", median() / best);
    return {name, as_time(median()), ratio,
            with_unit(static_cast<double>(bytes) / median() / 1e6, {"MB/s", "GB/s", "TB/s"}),
            copies};
  }
};

// One kernel with its arguments. Its first call, which also warms it up, finds the hidden copies.
class TimedKernel {
 public:
  TimedKernel(const Runtime& runtime, const OpUnderTest& op, const Kernel* kernel, Call call,
              Span<const Value> as_read)
      : runtime_(runtime),
        op_(op),
        kernel_(kernel),
        call_(std::move(call)),
        boxed_(op, call_, runtime, device_of(kernel)),
        args_(boxed_.values().begin(), boxed_.values().end()) {
    for (size_t i = 0; i < as_read.size(); ++i) {
      if (as_read[i].type != OPDOCK_VALUE_NONE) args_[i] = as_read[i];
    }
    const OpdockOp* selected = nullptr;
    if (kernel != nullptr)
      check(opdock_op_select_kernel(op.handle.raw(), kernel->index, nullptr, &selected));
    selected_.reset(selected);

    const auto count_bytes = [&](const Array& array) {
      bytes_ += array.numel() * array.dtype.size();
    };
    for_each_array(call_, [&](const Array& array, size_t arg, size_t) {
      if (!cli::has_flag(op.arg(arg), OPDOCK_ARG_NO_DATA)) count_bytes(array);
    });
    const Results results = to_results(runtime, run().values());
    for_each_array(results, [&](const Array& array, size_t, size_t) { count_bytes(array); });
    find_copies();
  }

  // Doubles the number of calls until they take long enough to time.
  void time_round(double seconds) {
    using Clock = std::chrono::steady_clock;
    for (;; batch_ *= 2) {
      const Clock::time_point start = Clock::now();
      for (int64_t i = 0; i < batch_; ++i) run();
      wait_for_device();
      const std::chrono::duration<double> elapsed = Clock::now() - start;
      if (elapsed.count() < seconds / 2 && times_.empty()) continue;
      return times_.push_back(elapsed.count() / static_cast<double>(batch_));
    }
  }

  const Call& call() const { return call_; }

  Timing timing() const {
    return {kernel_ != nullptr ? kernel_->name : op_.name, times_, bytes_,
            copies_.empty() ? "none" : copies_};
  }

 private:
  Outputs run() const {
    Outputs outputs(op_.info->output_count);
    check(opdock_op_call(selected_ ? selected_.get() : op_.handle.raw(), args_.data(), args_.size(),
                         outputs.values().data(), outputs.size(), nullptr));
    return outputs;
  }

  void find_copies() {
    const OpdockObserver observer{
        sizeof observer, this, [](void* user, const OpdockEvent* event) {
          std::string& copies = static_cast<TimedKernel*>(user)->copies_;
          if (event->kind != OPDOCK_EVENT_COPY) return;
          copies += text(copies.empty() ? "" : "; ", event->detail, " (",
                         with_unit(static_cast<double>(event->bytes) / 1000, {"kB", "MB", "GB"}),
                         ", ", as_time(static_cast<double>(event->duration_ns) * 1e-9), ')');
        }};
    check(opdock_runtime_add_observer(runtime_.raw(), &observer));
    const auto remove = [&](void* user) { opdock_runtime_remove_observer(runtime_.raw(), user); };
    const std::unique_ptr<void, decltype(remove)> watching(this, remove);
    run();
  }

  // A copy to the CPU waits for all that was queued before it.
  void wait_for_device() const {
    const Device device = device_of(kernel_);
    if (device.is_cpu()) return;
    runtime_.copy(runtime_.empty({1}, dtype_of<float>()),
                  runtime_.empty({1}, dtype_of<float>(), device));
  }

  const Runtime& runtime_;
  const OpUnderTest& op_;
  const Kernel* kernel_;
  Call call_;
  BoxedCall boxed_;
  std::vector<Value> args_;
  std::unique_ptr<const OpdockOp, void (*)(const OpdockOp*)> selected_{nullptr,
                                                                       opdock_selected_op_release};
  size_t bytes_ = 0;  // of the inputs and outputs
  std::string copies_;
  int64_t batch_ = 1;
  std::vector<double> times_;
};

void print_table(const std::vector<Timing>& timings) {
  const double best = std::ranges::min_element(timings, {}, &Timing::median)->median();
  std::vector<std::array<std::string, 5>> rows{
      {"kernel", "time", "to best", "bandwidth", "hidden copies"}};
  for (const Timing& timing : timings) rows.push_back(timing.row(best));
  std::array<size_t, 5> widths{};
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    const auto padding = [&](size_t i) { return std::string(widths[i] - row[i].size() + 2, ' '); };
    std::cout << row[0] << padding(0).substr(2) << padding(1) << row[1] << padding(2) << row[2]
              << padding(3) << row[3] << "  " << row[4] << '\n';
  }
}

// Throws the op's first error if it refuses every distribution of values.
void add_timed_kernel(std::list<TimedKernel>& timed_kernels, const Runtime& runtime,
                      const OpUnderTest& op, const Kernel* kernel, const Call& call,
                      Span<const Value> as_read) {
  std::optional<Error> refusal;
  for (const Distribution distribution :
       {Distribution::mixed, Distribution::indices, Distribution::positive}) {
    try {
      timed_kernels.emplace_back(runtime, op, kernel, with_values(op, call, distribution, 0),
                                 as_read);
      return;
    } catch (const Error& error) {
      if (!refusal) refusal = error;
    }
  }
  throw Error(*refusal);
}

}  // namespace

void bench(const cli::BenchOptions& options) {
  const Runtime runtime = cli::open_runtime(options.plugins);
  OpUnderTest op(runtime.op(options.op), "");
  for (Kernel& kernel : op.kernels) kernel.is_own = true;
  for (const cli::Reference& reference : options.references) {
    require(('.' + op.name).ends_with('.' + reference.op), "--reference is for ", reference.op,
            ", not for ", op.name);
    op.python_reference = &reference;
  }
  const GivenCall given(runtime, op, options.arguments);
  infer(op, given.call());

  Runner runner(runtime);
  std::list<TimedKernel> timed_kernels;
  std::vector<std::string> not_run;
  for (const Kernel& kernel : op.kernels) {
    if (!kernel.is_on_cpu() && !runner.device_problem(kernel).empty()) {
      const std::string reason =
          text(Device(kernel.info->device_type), ": ", runner.device_problem(kernel));
      if (std::ranges::count(not_run, reason) == 0) not_run.push_back(reason);
      continue;
    }
    if (kernel.lacks_cpu_features()) {
      not_run.push_back(text(kernel.name, ": this processor lacks ", kernel.info->missing_cpu));
      continue;
    }
    std::optional<Call> call = given.call();
    if (given.has_open_dtype()) {
      call = retyped(runner, op, *call,
                     {&kernel, kernel.dtype() ? kernel.dtype() : dtype_of<float>()});
    }
    if (!call) continue;
    if (const auto& fitting = runner.fitting(op, *call);
        std::ranges::count(fitting, &kernel) == 0) {
      const auto has_same_key = [&](const Kernel* other) {
        return std::string_view(other->info->key) == kernel.info->key;
      };
      if (kernel.has_predicate() && std::ranges::any_of(fitting, has_same_key)) {
        not_run.push_back(kernel.name + ": its predicate declines the call");
      }
      continue;
    }
    const bool is_as_read = kernel.is_on_cpu() && !given.has_open_dtype();
    try {
      add_timed_kernel(timed_kernels, runtime, op, &kernel, *call,
                       is_as_read ? given.as_read() : Span<const Value>());
    } catch (const Error& error) {
      not_run.push_back(text(kernel.name, ": ", error.what()));
    }
  }
  // An op that invokes another or makes a view has no kernel of its own. For any other op, this
  // call throws the reason why no kernel fits.
  if (timed_kernels.empty())
    add_timed_kernel(timed_kernels, runtime, op, nullptr, given.call(), given.as_read());

  // The reference gets the call once for each set of dtypes.
  std::map<std::string, std::pair<const TimedKernel*, std::vector<double>>> references;
  for (const TimedKernel& timed : timed_kernels) {
    std::string dtypes;
    for_each_array(timed.call(), [&](const Array& array, size_t, size_t) {
      const std::string dtype = text(' ', array.dtype);
      if (dtypes.find(dtype) == std::string::npos) dtypes += dtype;
    });
    if (op.python_reference != nullptr) references[dtypes].first = &timed;
  }

  // The kernels take turns, so that a busy moment on the machine affects them all alike.
  for (int round = 0; round < rounds; ++round) {
    for (TimedKernel& timed : timed_kernels) timed.time_round(options.seconds / rounds);
    for (auto& [dtypes, reference] : references) {
      auto& [timed, times] = reference;
      times.push_back(time_python_reference(op, timed->call(), options.seconds / rounds));
    }
  }
  std::vector<Timing> timings;
  std::ranges::transform(timed_kernels, std::back_inserter(timings), &TimedKernel::timing);
  for (const auto& [dtypes, reference] : references) {
    const auto& [timed, times] = reference;
    timings.push_back({"reference" + dtypes, times, timed->timing().bytes, "unknown"});
  }
  print_table(timings);
  for (const std::string& reason : not_run) std::cout << "not run: " << reason << '\n';
}

}  // namespace opdock::checker
