// The stable interface passes no Scalar and can't ask about autograd. So each op has a kernel on
// torch's own stack, which deals with both and then calls the native kernel through a carrier.
#include "hosts/engines/torch/libtorch/definition.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

namespace opdock::torch {
namespace {

using Entry = Definition::Entry;

struct Tables {
  void (*before_call)();
  std::map<std::string, Operator> carriers;               // by their schemas
  std::shared_mutex mutex;                                // for `entries`
  std::unordered_map<const void*, const Entry*> entries;  // by Operator::definition
};

constinit Tables* tables = nullptr;

// What a kernel passes to its carrier beside the stack.
struct CarriedCall {
  const OpdockOp* op = nullptr;
  const Signature* signature = nullptr;
  Span<const Value> scalars;
};

constinit thread_local CarriedCall carried_call;

// Turns an error of opdock's into one of torch's. Those of torch's pass through.
template <class Work>
void for_torch(const Work& work) {
  std::string message;
  try {
    return work();
  } catch (const Error& error) {
    message = error.what();
  }
  shim.check(false, "run_kernel", "opdock", 0, message.c_str());
}

void run_carrier(Word* stack, uint64_t /*arg_count*/, uint64_t /*result_count*/) {
  const CarriedCall call = std::exchange(carried_call, {});
  for_torch([&] {
    require(call.op != nullptr, "the ops of ", private_namespace, " are for opdock's own use");
    run_kernel(call.op, *call.signature, stack, call.scalars);
  });
}

const Entry& entry_of(const Operator& op) {
  const std::shared_lock lock(tables->mutex);
  return *tables->entries.at(op.definition);
}

std::span<const IValue> items_in(const IValue& value) {
  return value.tag == IValue::Tag::list ? value.list() : std::span(&value, 1);
}

// Calls visit(arg, tensor) for each tensor among the arguments.
template <class Visit>
void for_each_tensor(const Signature& signature, std::span<const IValue> args, const Visit& visit) {
  for (size_t i = 0; i < signature.args.size(); ++i) {
    for (const IValue& item : items_in(args[i])) {
      if (item.tag == IValue::Tag::tensor && get(shim.is_defined, item.tensor())) {
        visit(signature.args[i], item);
      }
    }
  }
}

void refuse_gradients(const Signature& signature, std::span<const IValue> args) {
  for_each_tensor(signature, args, [&](const Signature::Arg& arg, const IValue& tensor) {
    require(!needs_autograd(tensor, shim.is_grad_enabled()), signature.name, ": ", arg.name,
            " needs a gradient, which the op has only under Python's opdock.torch; pass its "
            "detach(), or call under torch::NoGradGuard");
  });
}

void prepare_to_write(const Signature& signature, std::span<const IValue> args) {
  for_each_tensor(signature, args, [&](const Signature::Arg& arg, const IValue& tensor) {
    require(!is_lazy(tensor), signature.name, ": it writes in place, so ", arg.name,
            " can't be lazily conjugated or negated; pass its resolve_conj() or resolve_neg()");
    // Autograd can then tell that a tensor which it has saved is no longer the same.
    if (arg.is_written) increment_version(tensor);
  });
}

// Takes the Scalars of a call off its stack, and leaves a bool in the place of each.
class Scalars {
 public:
  Scalars(const Signature& signature, std::span<IValue> args) {
    for (size_t i = 0; i < signature.args.size(); ++i) {
      if (signature.args[i].type != OPDOCK_VALUE_SCALAR) continue;
      const auto read = [&](const IValue& item) {
        const std::optional<Value> number = to_number(item);
        require(number || item.tag == IValue::Tag::none, signature.name, ": ",
                signature.args[i].name, ": expected a bool, an int64, a float or a complex number");
        return number.value_or(Value());
      };
      values_.resize(signature.args.size());
      if (args[i].tag == IValue::Tag::list) {
        std::vector<Value>& list = lists_.emplace_back();
        std::ranges::transform(args[i].list(), std::back_inserter(list), read);
        values_[i] = Value::list(list);
      } else if (signature.args[i].is_empty_if_none) {
        values_[i] = Value::list({});
      } else {
        values_[i] = read(args[i]);
      }
      release(args[i]);
      args[i] = {{0}, IValue::Tag::boolean};
    }
  }

  // By the index of the argument.
  Span<const Value> values() const { return values_; }

 private:
  std::vector<Value> values_;
  std::list<std::vector<Value>> lists_;
};

void run_entry(void* /*functor*/, const Operator& op, KeySet keys, Stack* stack) {
  for_torch([&] {
    tables->before_call();
    const Entry& entry = entry_of(op);
    const Signature& signature = entry.signature;
    const OpdockOp* const bound = entry.definition->op();
    require(bound != nullptr, signature.name,
            ": a reload has removed the op or changed its schema, which PyTorch can't follow; put "
            "the earlier plugin back, or restart the program");
    const auto args = std::span(*stack).last(signature.args.size() + signature.masks.size());
    if (entry.refuses_gradients) refuse_gradients(signature, args);
    if (entry.is_mutable) prepare_to_write(signature, args);
    const Scalars scalars(signature, args);
    // Torch may refuse an argument before the carrier's kernel has taken the call.
    const std::unique_ptr<CarriedCall, void (*)(CarriedCall*)> reset(
        &carried_call, [](CarriedCall* call) { *call = {}; });
    carried_call = {bound, &signature, scalars.values()};
    entry.carrier_kernel.function(entry.carrier_kernel.functor, entry.carrier, keys, stack);
  });
}

Operator carrier_for(const std::string& schema) {
  if (const auto found = tables->carriers.find(schema); found != tables->carriers.end()) {
    return found->second;
  }
  const std::string name = text("carrier", tables->carriers.size());
  define_op(private_namespace, name + schema);
  add_kernel(private_namespace, name.c_str(), run_carrier);
  return tables->carriers[schema] = find_operator(text(private_namespace, "::", name), "");
}

// With the arguments that check_layouts() expects.
void call_probe(const std::string& name) {
  const int64_t size = 0;
  TensorObject* tensor = nullptr;
  StringObject* string = nullptr;
  ListObject* list = nullptr;
  require_ok(shim.empty(1, &size, &size, to_torch_dtype(dtype_of<float>()), shim.cpu, -1, &tensor));
  require_ok(shim.new_string("text", 4, &string));
  require_ok(shim.new_list(1, &list));
  require_ok(shim.list_append(list, 7));
  Word stack[] = {reinterpret_cast<Word>(tensor), std::bit_cast<Word>(0.5),     3, 1,
                  reinterpret_cast<Word>(string), reinterpret_cast<Word>(list), 0};
  require_ok(shim.call(name.c_str(), "", stack, shim_version));
}

}  // namespace

void prepare_definitions(void (*before_call)()) {
  find_dispatcher();
  check_layouts(call_probe);
  tables = new Tables{before_call};
}

void Definition::define(const Declaration& declaration, const std::string& digest) {
  for (const Form form : declaration.forms()) {
    define(declaration, digest, form, Caller::user);
    if (declaration.has_twin(form)) define(declaration, digest, form, Caller::package);
  }
}

void Definition::define(const Declaration& declaration, const std::string& digest, Form form,
                        Caller caller) {
  const Operator carrier = carrier_for(declaration.schema(form, Carrier::libtorch, caller));
  const bool is_composite = form == Form::aliasing || form == Form::writing;
  const Entry& entry = entries_.emplace_back(
      this, declaration.layout(form, Carrier::libtorch, caller), carrier,
      current_kernel(carrier, "CPU"), is_composite && !declaration.is_reshape(),
      declaration.is_mutable(form));

  const std::string name =
      text(declaration.name_space(), "::", declaration.name(form, digest, caller));
  const std::string schema = name + declaration.schema(form, Carrier::none, caller);
  if (declaration.is_conservative(form)) {
    define_conservative_op(schema);
  } else {
    define_op(declaration.name_space().c_str(), schema);
  }
  const Operator op = find_operator(name, "");
  {
    const std::scoped_lock lock(tables->mutex);
    tables->entries[op.definition] = &entry;
  }

  const auto add = [&](const char* key, BoxedFunction kernel) {
    kernel_removals_.push_back(register_kernel(name, "", key, kernel));
  };
  // A composite kernel runs above autograd, so a reshape gets the gradient of torch's own.
  if (!is_composite) add("Autograd", kernel_without_derivative());
  // Torch's own fallback for lazy tensors serves only an op that returns the tensor it writes.
  if (entry.is_mutable) add("Conjugate", run_entry);
  if (entry.is_mutable) add("Negative", run_entry);
  add(is_composite ? "CompositeImplicitAutograd" : "CompositeExplicitAutograd", run_entry);
}

void Definition::drop_kernels() {
  for (const auto& remove : std::exchange(kernel_removals_, {})) remove();
}

}  // namespace opdock::torch
