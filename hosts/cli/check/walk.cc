#include "hosts/cli/check/walk.h"

#include <algorithm>
#include <functional>

#include "hosts/cli/check/trial.h"

namespace opdock::checker {
namespace {

// Gives up on sizes at which a kernel whose time grows with the square would seem to hang.
class Stopwatch {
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

// Tells calls apart by their values. Those of a backward op differ from one process to the next if
// its forward op draws random numbers.
size_t digest(const Call& call) {
  size_t sum = 0;
  for_each_array(call, [&](const Array& array, size_t, size_t) {
    sum = 31 * sum + std::hash<std::string_view>()({array.bytes.data(), array.bytes.size()});
  });
  return sum;
}

class Walk {
 public:
  Walk(const Examination& examination, Pass pass, const Memories& memories)
      : examination_(examination),
        chain_(examination.root.chain()),
        pass_(pass),
        memories_(memories),
        runner_(examination.runtime) {}

  void run(const std::vector<Case>& cases, std::vector<size_t> places) {
    if (pass_ == Pass::history) {
      std::ranges::reverse(places);
      std::ranges::stable_partition(
          places, [&](size_t i) { return largest_size(cases[i].call) < most_small; });
    }
    for (const size_t place : places) {
      scene().trial = static_cast<int>(place_ = place);
      const Case& each = cases[place];
      size_ = largest_size(each.call);
      if (pass_ == Pass::memory) {
        if (examination_.is_thorough || !stopwatch_.is_too_slow(size_)) find_flavour(each);
      } else if (pass_ == Pass::results) {
        start(each.call, each.flavour, examination_.seed);
      } else if (size_ <= most_remembered) {
        // First with other attributes and other values, for a cache whose key leaves those out.
        is_decoy_ = true;
        if (const auto other = with_other_attributes(each.call, cases);
            other && size_ < most_small) {
          start(*other, each.flavour, examination_.seed + 1);
        }
        start(each.call, each.flavour, examination_.seed + 1);
        is_decoy_ = false;
        start(each.call, each.flavour, examination_.seed);
      }
    }
  }

 private:
  // In elements.
  static constexpr int64_t most_small = 1'000;
  static constexpr int64_t most_remembered = 10'000;
  static constexpr int64_t most_varied = 500'000;

  bool wants(const Subject& subject, Stage stage) const {
    if (examination_.omissions.contains({&subject, stage})) return false;
    scene().examined = &subject;
    scene().stage = stage;
    return true;
  }

  void tell_once(const Record& record) {
    if (told_.insert(record).second) send(record);
  }

  // With values that are neither its own nor those that the first pass began with, if there are
  // any.
  std::optional<Call> with_other_attributes(Call call, const std::vector<Case>& cases) const {
    const Subject& root = examination_.root;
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

  void find_flavour(const Case& each) {
    for (size_t i = 0; i < (each.may_change_flavour ? flavours.size() : 1); ++i) {
      const size_t flavour = (static_cast<size_t>(each.flavour) + i) % flavours.size();
      if (!start(each.call, flavours[flavour], examination_.seed)) continue;
      return send({"accepted", text(place_), text(flavour)});
    }
  }

  bool start(const Call& call, Flavour flavour, uint64_t seed) {
    // Sums of large values overflow the 16-bit floats on their way, or lose all their digits.
    for_each_array(call, [&](const Array& array, size_t, size_t) {
      const bool is_too_large = (flavour == Flavour::wide && array.dtype == dtype_of<Float16>()) ||
                                (flavour == Flavour::far && epsilon_of(array.dtype) > 0x1p-23);
      if (is_too_large) flavour = Flavour::mixed;
    });
    Call filled;
    try {
      filled = with_values(examination_.root, call, flavour, seed);
    } catch (const Error& error) {
      return refuse(0, error.what());
    }
    runner_.start_case();
    return visit(0, std::move(filled));
  }

  bool refuse(size_t level, const std::string& message) {
    if (refused_.insert(level).second) send({"refused", text(level), message});
    return false;
  }

  // Gives whether any kernel has accepted the call.
  bool visit(size_t level, Call call) {
    const Subject& subject = *chain_[level];
    if (!wants(subject, Stage::memory)) return false;
    for (size_t i = 0; pass_ == Pass::results && i < call.size(); ++i) {
      if (is_opaque(call[i]) && cli::has_flag(subject.arg(i), OPDOCK_ARG_OPTIONAL)) call[i] = {};
    }
    std::optional<Results> results;
    for (const Kernel* kernel : choose_kernels(level, call)) {
      wants(subject, Stage::memory);
      scene().input.assign(format_call(subject, call, most_values_shown));
      std::optional<Trial> trial;
      try {
        trial.emplace(runner_, subject, kernel, call, examination_.seed);
      } catch (const Error& error) {
        if (kernel != nullptr && kernel->is_own) {
          check_refusal(subject, kernel, call, error);
          if (pass_ == Pass::memory) warn_of_refusal(level, call, error);
        }
        refuse(level, error.what());
        continue;
      }
      if (kernel != nullptr ? kernel->is_own : subject.is_own) examine(level, *trial);
      if (!results) results = std::move(trial->results);
    }
    const bool goes_on =
        std::any_of(chain_.begin() + level + 1, chain_.end(), std::mem_fn(&Subject::is_concerned));
    if (results && goes_on)
      visit(level + 1, backward_call(subject, call, *results, examination_.seed));
    return results.has_value();
  }

  // Those under check, or else the one that serves best, for the sake of the backward op.
  std::vector<const Kernel*> choose_kernels(size_t level, const Call& call) {
    std::vector<const Kernel*> fitting;
    try {
      scene().input.assign(format_call(*chain_[level], call, 0));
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

  void check_refusal(const Subject& subject, const Kernel* kernel, const Call& call,
                     const Error& error) {
    const Kernel* reference = find_reference(runner_, subject, call);
    if (reference == nullptr || reference == kernel || !wants(subject, Stage::agreement)) return;
    try {
      runner_.run(subject, reference, call);
    } catch (const Error&) {
      return;
    }
    announce(subject, kernel);
    throw Fault{FaultKind::disagreement,
                text("it refuses a call that the kernel for ", reference->name, " serves"),
                "a result", error.what()};
  }

  void warn_of_refusal(size_t level, const Call& call, const Error& error) {
    const auto warn = [&](const char* kind, const char* remark) {
      if (!told_.insert({kind, text(level)}).second) return;
      send({"warning", text(level), kind,
            text(error.what(), " (for ", format_call(*chain_[level], call, 0), "); ", remark)});
    };
    if (error.code() == ErrorCode::failed) {
      warn("exception", "if it means to refuse the call, use opdock::require");
    } else if (level > 0 && error.code() != ErrorCode::unimplemented) {
      warn("refused-gradient", "but its forward op serves that call");
    }
  }

  void examine(size_t level, const Trial& trial) {
    const std::string kernel = trial.kernel != nullptr ? text(trial.kernel->index) : "";
    // A refusal of the changed arguments that a stage tries ends only that stage.
    const auto run_stage = [&](Stage stage, const auto& check) {
      try {
        if (wants(trial.subject, stage)) check(trial);
      } catch (const Error&) {
        return;
      }
    };
    if (pass_ == Pass::memory) {
      run_stage(Stage::memory, check_memory);
      stopwatch_.note(size_, runner_.observations().seconds);
      if (shaped_[{level, std::min<int64_t>(size_, 2)}]++ < 24)
        run_stage(Stage::memory, check_shapes);
      if (trial.observations.has_run) send({"ran", text(level), kernel, text(place_)});
      if (trial.subject.is_pure()) remember(trial);
    } else if (pass_ == Pass::history) {
      if (!is_decoy_) run_stage(Stage::history, [&](const Trial&) { recall(trial); });
    } else if (size_ > most_varied && !examination_.is_thorough) {
      run_stage(Stage::threads, [&](const Trial&) { check_threads(trial, 0); });
      run_stage(Stage::agreement, check_agreement);
    } else {
      run_stage(Stage::strides, check_strides);
      run_stage(Stage::threads,
                [&](const Trial&) { check_threads(trial, examination_.is_thorough ? 8 : 1); });
      run_stage(Stage::outputs, check_outputs);
      run_stage(Stage::agreement, check_agreement);
      run_stage(Stage::gradient, [&](const Trial&) {
        if (trial.subject.backward != nullptr && check_gradient(trial))
          tell_once({"gradient", text(level)});
      });
      if (size_ < most_small) run_stage(Stage::sharding, check_sharding);
    }
  }

  std::string key_of(const Trial& trial) const {
    return text(place_, ' ', trial.subject.name, ' ',
                trial.kernel != nullptr ? trial.kernel->index : 0, ' ', digest(trial.call));
  }

  void remember(const Trial& trial) const {
    const Results& results = trial.results;
    if (size_ > most_remembered || largest_size(results) > most_remembered) return;
    Record record{"result", key_of(trial)};
    for_each_array(results, [&](const Array& array, size_t, size_t) {
      record.emplace_back(array.bytes.begin(), array.bytes.end());
    });
    send(record);
  }

  void recall(const Trial& trial) const {
    const auto memory = memories_.find(key_of(trial));
    if (memory == memories_.end()) return;
    Results earlier = trial.results;
    auto bytes = memory->second.begin() + 2;
    for_each_array(earlier, [&](Array& array, size_t, size_t) {
      if (bytes == memory->second.end()) return;
      if (bytes->size() != array.bytes.size()) {
        array = {array.dtype, {static_cast<int64_t>(bytes->size() / array.dtype.size())}};
      }
      array.bytes.assign(bytes->begin(), bytes->end());
      ++bytes;
    });
    if (const auto difference = trial.compare(earlier)) {
      trial.fail({}, FaultKind::earlier_call, "its result depends on the calls that came before",
                 *difference);
    }
  }

  const Examination& examination_;
  std::vector<const Subject*> chain_;
  Pass pass_;
  const Memories& memories_;
  Runner runner_;
  Stopwatch stopwatch_;
  std::set<Record> told_;
  std::set<size_t> refused_;
  std::map<std::pair<size_t, int64_t>, int> shaped_;
  size_t place_ = 0;
  int64_t size_ = 0;
  bool is_decoy_ = false;
};

}  // namespace

void walk(const Examination& examination, Pass pass, const Memories& memories,
          const std::vector<Case>& cases, const std::vector<size_t>& places) {
  Walk(examination, pass, memories).run(cases, places);
}

}  // namespace opdock::checker
