#include "hosts/python/native/foreign_op.h"

#include <opdock/c_api/mapping.h>

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "hosts/python/native/attributes.h"
#include "hosts/python/native/metas.h"
#include "hosts/python/native/operand.h"
#include "hosts/python/native/runtime_handle.h"
#include "hosts/python/native/tensor_handle.h"

struct OpdockVariable {
  OpdockMetaTensor meta{};  // without a dtype while nothing describes it
  opdock::Tensor tensor;
};

namespace opdock::python {
namespace {

template <class T>
using ByName = std::map<std::string, T, std::less<>>;
using Slots = ByName<std::vector<OpdockVariable*>>;

std::string to_string(nb::handle object, Arena& arena) {
  const OpdockString string = to_attribute(OPDOCK_VALUE_STRING, object, arena).as.string;
  return {string.data, string.size};
}

// There is no schema yet to say what an attribute should be, so its Python type does. A tuple
// is a dtype or a device, as in ("dtype", "float32").
Value to_foreign_attribute(nb::handle object, Arena& arena) {
  if (PyUnicode_Check(object.ptr())) return to_attribute(OPDOCK_VALUE_STRING, object, arena);
  if (nb::isinstance<nb::tuple>(object)) {
    const bool is_dtype = to_string(object[0], arena) == "dtype";
    return to_attribute(is_dtype ? OPDOCK_VALUE_DTYPE : OPDOCK_VALUE_DEVICE, object[1], arena);
  }
  if (!nb::isinstance<nb::list>(object)) return to_attribute(OPDOCK_VALUE_SCALAR, object, arena);
  const Span<Value> items = allocate<Value>(arena, nb::len(object));
  bool has_only_integers = true;
  for (size_t i = 0; i < items.size(); ++i) {
    items[i] = to_foreign_attribute(object[i], arena);
    has_only_integers &= items[i].type == OPDOCK_VALUE_INT;
  }
  return has_only_integers ? Value(to_ints(object, arena)) : Value::list(items);
}

// All is converted first, so that opdock can read it while other threads have the GIL.
class ForeignOp : public OpdockMappingContext {
 public:
  ForeignOp(nb::handle op, bool is_compile_time)
      : OpdockMappingContext{sizeof(OpdockMappingContext),
                             is_compile_time ? uint32_t{OPDOCK_MAPPING_COMPILE_TIME} : 0U, this},
        dialect_(to_string(op.attr("dialect"), arena_)),
        type_(to_string(op.attr("type"), arena_)) {
    dialect = dialect_.c_str();
    type = type_.c_str();
    add_functions();
    with_subject([&] { return name(); }, [&] { read(op); });
  }
  ForeignOp(const ForeignOp&) = delete;
  ForeignOp& operator=(const ForeignOp&) = delete;

  std::string name() const { return text(dialect_, ' ', type_); }
  // The argument whose kind of array the results take; None for NumPy.
  nb::handle like() const { return like_; }
  // The call runs on the stream of the first input that is on a device.
  void* stream() const { return queues_.empty() ? nullptr : queues_[0].stream; }

  // Has the call wait for the other inputs' streams or, once it is queued, those wait for it.
  void order_streams(RuntimeHandle& runtime, bool is_queued) const {
    for (const auto& [device, other, array] : queues_) {
      if (device != queues_[0].device) continue;
      if (is_queued) wait_if_lent(array, device, runtime, stream());
      runtime.finish(opdock_order_streams(runtime.raw(), device, is_queued ? stream() : other,
                                          is_queued ? other : stream()));
    }
  }

  // Each output slot as a list, with None where there is no variable or nothing was stored.
  template <class Convert>
  nb::dict results(const Convert& convert) {
    nb::dict all;
    for (const auto& [slot, variables] : outputs_) {
      nb::list items;
      for (OpdockVariable* variable : variables) {
        const bool is_set = variable != nullptr && DType(variable->meta.dtype);
        items.append(is_set ? convert(*variable) : nb::none());
      }
      all[to_str(slot)] = items;
    }
    return all;
  }

 private:
  struct Queue {
    Device device;
    void* stream;
    nb::object array;
  };

  static ForeignOp& self(void* user) { return *static_cast<ForeignOp*>(user); }

  static size_t size_of(const Slots& slots, std::string_view slot) {
    const auto found = slots.find(slot);
    return found != slots.end() ? found->second.size() : 0;
  }

  void read(nb::handle op) {
    version = to_int(op.attr("version"));
    for (const auto [key, value] : nb::cast<nb::dict>(op.attr("attributes"))) {
      std::string attribute_name = to_string(key, arena_);
      with_subject([&] { return attribute_name; },
                   [&] { attributes_[attribute_name] = to_foreign_attribute(value, arena_); });
    }
    for (const auto [key, items] : nb::cast<nb::dict>(op.attr("inputs"))) {
      const std::string slot = to_string(key, arena_);
      std::vector<OpdockVariable*>& variables = inputs_[slot];
      for (const nb::handle item : items) {
        with_subject([&] { return text(slot, '[', variables.size(), ']'); },
                     [&] { variables.push_back(item.is_none() ? nullptr : add_input(item)); });
      }
    }
    for (const auto [key, items] : nb::cast<nb::dict>(op.attr("outputs"))) {
      std::vector<OpdockVariable*>& variables = outputs_[to_string(key, arena_)];
      for (const nb::handle is_wanted : items) {
        variables.push_back(nb::cast<bool>(is_wanted) ? &variables_.emplace_back() : nullptr);
      }
    }
  }

  OpdockVariable* add_input(nb::handle object) {
    OpdockVariable& variable = variables_.emplace_back();
    if (flags != 0 && nb::isinstance<OpdockMetaTensor>(object)) {
      variable.meta = *nb::inst_ptr<OpdockMetaTensor>(object);
      return &variable;
    }
    Operand operand(object);
    require_array(operand);
    // A distributed tensor can't be described anew, as share() would.
    const TensorHandle* handle = TensorHandle::of(object);
    variable.tensor = handle != nullptr ? handle->tensor : share(operand);
    variable.meta = meta_of(variable.tensor);
    const bool is_numpy = operand.origin == Origin::numpy || operand.origin == Origin::numpy_scalar;
    if (like_.is_none() && !is_numpy) like_ = operand.object;
    if (!variable.tensor.device().is_cpu()) {
      queues_.push_back({operand.device, operand.stream, operand.object});
    }
    return &variable;
  }

  void add_functions() {
    using Variable = OpdockVariable*;
    using Result = OpdockError*;
    input_size = [](void* u, const char* slot) { return size_of(self(u).inputs_, slot); };
    output_size = [](void* u, const char* slot) { return size_of(self(u).outputs_, slot); };
    input = [](void* u, const char* slot, size_t i) {
      return self(u).inputs_.find(slot)->second[i];
    };
    output = [](void* u, const char* slot, size_t i) {
      return self(u).outputs_.find(slot)->second[i];
    };
    attribute = [](void* u, const char* name, OpdockValue* value) -> Result {
      const auto found = self(u).attributes_.find(name);
      if (found != self(u).attributes_.end()) *value = found->second;
      return nullptr;
    };
    describe = [](void*, Variable variable, OpdockMetaTensor* meta) -> Result {
      *meta = variable->meta;
      return nullptr;
    };
    get_tensor = [](void*, Variable variable, const OpdockTensor** tensor) -> Result {
      *tensor = variable->tensor.raw();
      return nullptr;
    };
    // The meta has the number of levels, which is all that a description keeps of a LoD.
    set_meta = [](void*, Variable variable, const OpdockMetaTensor* meta) -> Result {
      variable->meta = *meta;
      return nullptr;
    };
    set_tensor = [](void*, Variable variable, const OpdockTensor* tensor) -> Result {
      opdock_tensor_retain(tensor);
      variable->tensor = Tensor::adopt(tensor);
      variable->meta = meta_of(variable->tensor);
      return nullptr;
    };
  }

  Arena arena_;
  std::string dialect_;
  std::string type_;
  std::deque<OpdockVariable> variables_;
  Slots inputs_;
  Slots outputs_;
  ByName<Value> attributes_;
  nb::object like_ = nb::none();
  std::vector<Queue> queues_;
};

using Signature =
    std::unique_ptr<const OpdockKernelSignature, void (*)(const OpdockKernelSignature*)>;

Signature map(RuntimeHandle& runtime, const ForeignOp& op) {
  const OpdockKernelSignature* raw = nullptr;
  OpdockError* error = without_gil([&] { return opdock_runtime_map(runtime.raw(), &op, &raw); });
  Signature signature(raw, opdock_kernel_signature_release);
  runtime.finish(error);
  return signature;
}

nb::dict call_foreign(nb::handle runtime_object, nb::handle description) {
  auto& runtime = nb::cast<RuntimeHandle&>(runtime_object);
  ForeignOp op(description, false);
  const Signature signature = map(runtime, op);
  const OpdockCallOptions options{sizeof options, op.stream()};
  op.order_streams(runtime, false);
  runtime.run(
      [&] { return opdock_kernel_signature_call(runtime.raw(), signature.get(), &op, &options); });
  op.order_streams(runtime, true);
  return op.results([&](OpdockVariable& variable) {
    return export_like(std::move(variable.tensor), op.like(), runtime_object, op.stream());
  });
}

nb::dict infer_foreign(RuntimeHandle& runtime, nb::handle description, nb::handle table) {
  ForeignOp op(description, true);
  const Signature signature = map(runtime, op);
  Symbols symbols(table);
  runtime.finish(opdock_kernel_signature_infer(runtime.raw(), signature.get(), &op, &symbols));
  symbols.finish(op.name());
  return op.results([](const OpdockVariable& variable) { return to_python(variable.meta); });
}

}  // namespace

void define_foreign_op(nb::module_& module) {
  module.def("call_foreign", call_foreign).def("infer_foreign", infer_foreign);
}

}  // namespace opdock::python
