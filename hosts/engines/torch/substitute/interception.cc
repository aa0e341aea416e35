#include "hosts/engines/torch/substitute/interception.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <thread>

#include "hosts/engines/substitution/substitution.h"
#include "hosts/engines/torch/substitute/aten_call.h"
#include "hosts/engines/torch/substitute/op_times.h"
#include "hosts/python/native/runtime_handle.h"

namespace opdock::torch {

using namespace python;

namespace {

using substitution::Site;
using substitution::Source;
using substitution::Substitution;

constinit Import warn_in_python("opdock._errors", "warn");

// What the active substitution needs to serve one op.
struct Binding {
  Substitution& substitution;
  const Constants& constants;
  Site site;
  // The argument that must be 0 for the op to draw no random numbers, if there is one.
  std::optional<size_t> dropout;
  std::array<substitution::Tally*, refusals.size()> refused{};
};

// One op at one dispatch key. It is never freed, as another thread may be about to call it.
struct Hook {
  AtenSchema schema;
  // A composite op's kernel gets the calls of all dispatch keys. It serves only those with these.
  std::vector<KeySet> plain_keys;
  std::atomic<const BoxedKernel*> original = nullptr;
  std::atomic<const Binding*> binding = nullptr;
};

// A kernel's functor would have to be a class of torch's, so each hook has a function of its own.
constexpr size_t hook_count = 1024;
constinit std::array<Hook*, hook_count> hooks{};
// The calls that may be using a Binding.
constinit std::atomic<int64_t> calls_under_way = 0;
// The ops that a trial or a kernel calls go straight to torch.
constinit thread_local bool is_serving = false;

// Returns whether the results are on the stack.
bool serve(const Hook& hook, const Operator& op, KeySet keys, Stack& stack) {
  struct Guard {
    Guard() {
      ++calls_under_way;
      is_serving = true;
    }
    ~Guard() {
      is_serving = false;
      --calls_under_way;
    }
  } const guard;
  const Binding* binding = hook.binding;
  if (binding == nullptr) return false;
  AtenCall call(hook.schema, *hook.original, op, keys, stack);
  std::optional<Refusal> refusal = call.read(binding->constants, !hook.plain_keys.empty());
  if (!refusal && binding->dropout) {
    const OpdockValue& dropout = call.arguments[*binding->dropout].value;
    if (dropout.type != OPDOCK_VALUE_FLOAT || dropout.as.real != 0) {
      refusal = Refusal::random;
    }
  }
  if (refusal) {
    ++binding->refused[static_cast<size_t>(*refusal)]->calls;
    return false;
  }
  const Source source = binding->substitution.serve(binding->site, call);
  if (source != Source::none) call.finish(source);
  return source != Source::none;
}

[[gnu::noinline]] void run_hook(const Hook& hook, const Operator& op, KeySet keys, Stack* stack) {
  const bool has_plain_keys =
      hook.plain_keys.empty() || std::ranges::count(hook.plain_keys, keys) > 0;
  if (has_plain_keys && !is_serving && serve(hook, op, keys, *stack)) return;
  const BoxedKernel& original = *hook.original;
  original.function(original.functor, op, keys, stack);
}

template <size_t... indices>
constexpr std::array<BoxedFunction, hook_count> hook_functions(std::index_sequence<indices...>) {
  return {[](void*, const Operator& op, KeySet keys, Stack* stack) {
    run_hook(*hooks[indices], op, keys, stack);
  }...};
}

template <class T>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

// The index of the hook for that op and key.
size_t find_hook(const std::string& name, nb::handle target, nb::handle place) {
  static auto* const indices = new std::map<std::string, size_t>;
  if (const auto found = indices->find(name); found != indices->end()) return found->second;
  require(indices->size() < hook_count, "too many of PyTorch's ops have mappings");
  auto hook = std::make_unique<Hook>();
  for (const nb::handle arg : target.attr("args")) {
    hook->schema.args.push_back({nb::cast<std::string>(arg[0]), nb::cast<bool>(arg[1])});
  }
  hook->schema.result_count = field<size_t>(target, "result_count");
  hook->plain_keys = field<std::vector<KeySet>>(place, "plain_keys");
  hooks[indices->size()] = hook.release();
  return indices->emplace(name, indices->size()).first->second;
}

// A warning that the program has made an error can't be raised through torch.
void warn(const std::string& message) {
  const nb::gil_scoped_acquire gil;
  try {
    warn_in_python(to_str(message));
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("opdock.torch.substitute");
  }
}

class Interception {
 public:
  Interception(const RuntimeHandle& runtime, std::string engine, std::string policy,
               const std::optional<std::vector<std::string>>& ops, bool verifies)
      : state_(new State{Substitution(
            {.runtime = runtime.raw(),
             .dialect = "aten",
             .engine = std::move(engine),
             .policy = std::move(policy),
             .ops = ops ? std::optional(Names(ops->begin(), ops->end())) : std::nullopt,
             .verifies = verifies,
             .warn = warn})}) {}
  Interception(const Interception&) = delete;
  Interception& operator=(const Interception&) = delete;
  // At exit one may still be active, and other threads may be calling.
  ~Interception() {
    if (is_active_ || calls_under_way != 0) std::ignore = state_.release();
  }

  void activate(const std::vector<std::string>& composite_ops) {
    start_timing_ops(composite_ops);
    is_active_ = true;
  }

  void deactivate() {
    for (; !registered_.empty(); registered_.pop_back()) {
      hooks[registered_.back().first]->binding = nullptr;
      registered_.back().second();
    }
    stop_timing_ops();
    earlier_times_ = times();
    is_active_ = false;
  }

  void intercept(nb::handle target) {
    static constexpr auto functions = hook_functions(std::make_index_sequence<hook_count>());
    const auto name = field<std::string>(target, "name");
    const auto overload = field<std::string>(target, "overload");
    const Binding& binding = bind(target);
    for (const nb::handle place : target.attr("hooks")) {
      const auto key = field<std::string>(place, "key");
      const size_t index = find_hook(text(binding.site.title, ' ', key), target, place);
      Hook& hook = *hooks[index];
      const BoxedKernel original =
          current_kernel(find_operator(name, overload), field<std::string>(place, "backend"));
      const BoxedKernel* known = hook.original;
      if (known == nullptr || *known != original) hook.original = new BoxedKernel(original);
      hook.binding = &binding;
      registered_.emplace_back(index, register_kernel(name, overload, key, functions[index]));
    }
  }

  void leave(const std::string& title, const std::string& reason) { reasons_[title] = reason; }

  void declare_constant(uintptr_t address) {
    IValue tensor{};
    tensor.object = reinterpret_cast<void*>(address);
    tensor.tag = IValue::Tag::tensor;
    state_->constants->add(tensor);
  }

  // Frees the constants and their packed forms, unless another thread's call keeps using them.
  void close() {
    {
      const nb::gil_scoped_release released;
      for (int waits = 0; calls_under_way != 0 && waits < 1000; ++waits) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    }
    if (calls_under_way == 0) state_->constants.reset();
  }

  nb::bytes report(nb::handle lacks_kernel) {
    std::vector<substitution::UnmappedOp> unmapped = times();
    for (const substitution::UnmappedOp& op : unmapped) {
      if (const auto found = reasons_.find(op.op); found != reasons_.end()) {
        state_->substitution.tally({op.op, found->second}).calls = op.count;
      }
    }
    std::erase_if(unmapped, [&](const substitution::UnmappedOp& op) {
      return !nb::cast<bool>(lacks_kernel(op.op));
    });
    const std::string json = state_->substitution.report(std::move(unmapped));
    return nb::bytes(json.data(), json.size());
  }

 private:
  using Names = std::set<std::string, std::less<>>;

  struct State {
    Substitution substitution;
    std::optional<Constants> constants{std::in_place};
    std::map<std::string, std::unique_ptr<Binding>> bindings;  // by type
  };

  const Binding& bind(nb::handle target) {
    const auto type = field<std::string>(target, "type");
    std::unique_ptr<Binding>& binding = state_->bindings[type];
    if (binding) return *binding;
    const Site site(
        {.type = type,
         .title = field<std::string>(target, "title"),
         .names = field<std::vector<std::string>>(target, "names"),
         .is_output_present = std::vector(field<size_t>(target, "result_count"), true)});
    binding = std::make_unique<Binding>(state_->substitution, *state_->constants, site,
                                        field<std::optional<size_t>>(target, "dropout"));
    for (size_t i = 0; i < refusals.size(); ++i) {
      binding->refused[i] = &state_->substitution.tally({site.title, refusals[i]});
    }
    return *binding;
  }

  // Of all the spells in which it has been active.
  std::vector<substitution::UnmappedOp> times() const {
    std::vector<substitution::UnmappedOp> all = earlier_times_;
    for (const substitution::UnmappedOp& op : is_active_ ? op_times() : decltype(all)()) {
      auto same = std::ranges::find(all, op.op, &substitution::UnmappedOp::op);
      if (same == all.end()) same = all.insert(same, {op.op});
      same->count += op.count;
      same->seconds += op.seconds;
    }
    return all;
  }

  std::unique_ptr<State> state_;
  bool is_active_ = false;
  std::vector<std::pair<size_t, std::function<void()>>> registered_;  // each hook, and its undoing
  std::map<std::string, std::string> reasons_;
  std::vector<substitution::UnmappedOp> earlier_times_;
};

}  // namespace

void define_substitution(nb::module_& module) {
  module.def("probe_dispatcher", [](nb::handle call_probe) {
    find_dispatcher();
    check_layouts([&](const std::string& /*name*/) { call_probe(); });
  });
  nb::class_<Interception>(module, "Interception")
      .def(nb::init<const RuntimeHandle&, std::string, std::string,
                    const std::optional<std::vector<std::string>>&, bool>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("activate", &Interception::activate)
      .def("deactivate", &Interception::deactivate)
      .def("intercept", &Interception::intercept)
      .def("leave", &Interception::leave)
      .def("declare_constant", &Interception::declare_constant)
      .def("close", &Interception::close)
      .def("report", &Interception::report);
}

}  // namespace opdock::torch
