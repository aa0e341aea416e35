#include "hosts/engines/torch/native/dispatcher.h"

#include <opdock/error.h>

#include <memory>
#include <optional>

namespace opdock::torch {
namespace {

using Tag = IValue::Tag;
using DispatchKey = uint16_t;

// A class of torch's that starts with a BoxedKernel. The zeros after it are null pointers to
// torch, and room for members that it may add. With a destructor, it is passed by address as the
// real one is.
struct PaddedKernel {
  ~PaddedKernel() {}  // NOLINT(modernize-use-equals-default): it must not be trivial

  BoxedKernel kernel;
  std::array<void*, 62> rest{};
};

// torch::CppFunction.
struct KeyedKernel {
  std::optional<DispatchKey> key;
  PaddedKernel padded;
};

struct OperatorName {
  std::string name;
  std::string overload;
};

// c10::FunctionSchema, which only torch reads.
struct Schema {
  ~Schema() {}  // NOLINT(modernize-use-equals-default): it must not be trivial

  std::array<void*, 64> members;
};

// std::optional<c10::OperatorHandle>.
struct OptionalOperator {
  ~OptionalOperator() {}  // NOLINT(modernize-use-equals-default): it must not be trivial

  std::array<void*, 2> handle;
  bool has_value;
  std::array<void*, 6> rest;
};

// c10::RegistrationHandleRAII.
struct Registration {
  std::function<void()> undo;
};

// c10::WarningHandler.
struct SilentHandler {
  virtual ~SilentHandler() = default;
  virtual void process(const void* /*warning*/) {}
};

// std::optional<at::DimnameList>.
struct Names {
  std::array<void*, 2> list;
  bool has_value;
};

struct Functions {
  void* (*dispatcher)();
  Operator (*find_operator)(void* dispatcher, const char* name, const char* overload);
  OptionalOperator (*find_schema)(void* dispatcher, const OperatorName& name);
  DispatchKey (*parse_key)(const std::string& name);
  PaddedKernel (*computed_kernel)(const void* definition, DispatchKey key);
  Registration (*register_impl)(void* dispatcher, OperatorName name, std::optional<DispatchKey> key,
                                PaddedKernel kernel, std::optional<void*> signature,
                                std::unique_ptr<char> schema, std::string debug);
  KeyedKernel (*without_derivative)();
  SilentHandler* (*warning_handler)();
  void (*set_warning_handler)(SilentHandler* handler);
  bool (*requires_grad)(void* impl);
  TensorObject* (*forward_grad)(void* impl, uint64_t level, TensorObject* self);
  bool (*is_negated)(TensorObject* tensor);
  bool (*is_conjugated)(TensorObject* tensor);
  bool (*is_inference)(TensorObject* tensor);
  int64_t (*version)(TensorObject* tensor);
  void (*increment_version)(TensorObject* tensor);
  void* (*context)();
  bool (*uses_flash_attention)(void* context);
  bool (*uses_mkldnn)(void* context);
  bool (*is_autocast_enabled)(int8_t device_type);
  Names (*names)(void* impl);  // null in the releases that have no named tensors
  TensorObject* undefined;
};

constinit Functions functions{};
constinit bool probe_has_passed = false;

// A string, a list and a complex number count their references as a tensor does, and c10::IValue
// too releases all of them through one pointer type. So the shim's assignment of tensors serves for
// each.
bool is_counted(const IValue& value) {
  return value.tag == Tag::tensor || value.tag == Tag::string || value.tag == Tag::list ||
         value.tag == Tag::complex;
}

void probe(void* /*functor*/, const Operator& /*op*/, KeySet /*keys*/, Stack* stack) {
  constexpr std::array tags{Tag::tensor, Tag::real, Tag::integer, Tag::boolean,
                            Tag::string, Tag::list, Tag::none};
  const Stack& got = *stack;
  probe_has_passed = std::ranges::equal(got, tags, {}, &IValue::tag) && got[1].real == 0.5 &&
                     got[2].integer == 3 && got[3].boolean && got[4].string().size() == 4 &&
                     got[5].list().size() == 1 && got[4].string() == "text" &&
                     got[5].list()[0].integer == 7;
  stack->clear();
}

}  // namespace

IValue copy_of(const IValue& value) {
  IValue copy = value;
  if (!is_counted(value)) return copy;
  copy.object = *reinterpret_cast<void**>(functions.undefined);
  shim.assign(&value, &copy);
  return copy;
}

void release(IValue& value) {
  if (is_counted(value)) shim.assign(functions.undefined, &value);
}

std::optional<Value> to_number(const IValue& value) {
  if (value.tag == Tag::boolean) return Value(value.boolean);
  if (value.tag == Tag::integer) return Value(value.integer);
  if (value.tag == Tag::real) return Value(value.real);
  if (value.tag == Tag::complex) return Value(value.complex());
  return std::nullopt;
}

void pop(Stack& stack, size_t count) {
  for (; count > 0; --count) {
    release(stack.back());
    stack.pop_back();
  }
}

void find_dispatcher() {
  Functions found{};
  find(found.dispatcher, "_ZN3c1010Dispatcher13realSingletonEv");
  find(found.find_operator, "_ZN3c1010Dispatcher17findSchemaOrThrowEPKcS2_");
  find(found.find_schema, "_ZN3c1010Dispatcher10findSchemaERKNS_12OperatorNameE");
  find(found.parse_key,
       "_ZN3c1016parseDispatchKeyERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE");
  find(found.computed_kernel,
       "_ZNK3c104impl13OperatorEntry31getComputedKernelForDispatchKeyENS_11DispatchKeyE");
  find(found.register_impl,
       "_ZN3c1010Dispatcher12registerImplENS_12OperatorNameESt8optionalINS_11DispatchKeyEENS_"
       "14KernelFunctionES2_INS_4impl12CppSignatureEESt10unique_ptrINS_14FunctionSchemaESt14default"
       "_deleteISA_EENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE");
  find(found.without_derivative, "_ZN5torch8autograd30autogradNotImplementedFallbackEv");
  find(found.warning_handler, "_ZN3c1012WarningUtils19get_warning_handlerEv");
  find(found.set_warning_handler,
       "_ZN3c1012WarningUtils19set_warning_handlerEPNS_14WarningHandlerE");
  find(found.requires_grad, "_ZNK3c1010TensorImpl13requires_gradEv");
  find(found.forward_grad, "_ZNK3c1010TensorImpl8_fw_gradEmRKN2at10TensorBaseE");
  find(found.is_negated, "_ZN2at6native6is_negERKNS_6TensorE");
  find(found.is_conjugated, "_ZN2at6native7is_conjERKNS_6TensorE");
  find(found.is_inference, "_ZN2at6native12is_inferenceERKNS_6TensorE");
  find(found.version, "_ZN2at6native8_versionERKNS_6TensorE");
  find(found.increment_version, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE");
  find(found.context, "_ZN2at13globalContextEv");
  find(found.uses_flash_attention, "_ZNK2at7Context19userEnabledFlashSDPEv");
  find(found.uses_mkldnn, "_ZNK2at7Context17userEnabledMkldnnEv");
  find(found.is_autocast_enabled, "_ZN2at8autocast19is_autocast_enabledEN3c1010DeviceTypeE");
  found.names = reinterpret_cast<decltype(found.names)>(
      find_function(cpu_library, "_ZN2at4impl13get_opt_namesEPKN3c1010TensorImplE"));
  require_ok(shim.undefined(&found.undefined));
  functions = found;
}

void check_layouts(const std::function<void(const std::string&)>& call_probe) {
  const std::string name = text(private_namespace, "::probe");
  if (!has_operator(name)) {
    define_op(private_namespace,
              name + "(Tensor t, float f, int i, bool b, str s, int[] l, Tensor? n) -> ()");
  }
  const std::shared_ptr<void> undo(
      nullptr, [remove = register_kernel(name, "", "CPU", probe)](void*) { remove(); });
  call_probe(name);
  const BoxedKernel fallback = functions.without_derivative().padded.kernel;
  if (!probe_has_passed || fallback.functor != nullptr || fallback.function == nullptr ||
      current_kernel(find_operator(name, ""), "CPU").function != probe) {
    fail(ErrorCode::unimplemented,
         "PyTorch's dispatcher has another layout than that of 2.10 to 2.16");
  }
}

// The stable interface would mark the schema as one whose alias marks say all about the op.
void define_conservative_op(const std::string& schema) {
  Schema (*parse)(const std::string& schema, bool allows_type_variables) = nullptr;
  find(parse, "_ZN5torch3jit11parseSchemaERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEb");
  // The type of a tag has moved to another namespace.
  const std::string start =
      "_ZN3c1010Dispatcher11registerDefENS_14FunctionSchemaENSt7__cxx1112basic_stringIcSt11char_"
      "traitsIcESaIcEEESt6vectorI";
  Registration (*define)(void* dispatcher, Schema schema, std::string debug,
                         std::vector<int> tags) = nullptr;
  const std::string older = start + "N2at3TagESaISA_EE";
  const std::string newer = start + "N5torch10headeronly3TagESaISB_EE";
  find(define, (find_function(cpu_library, older.c_str()) != nullptr ? older : newer).c_str());
  define(functions.dispatcher(), parse(schema, true), "opdock", {});
}

bool has_operator(const std::string& name) {
  return functions.find_schema(functions.dispatcher(), {name, ""}).has_value;
}

Operator find_operator(const std::string& name, const std::string& overload) {
  return functions.find_operator(functions.dispatcher(), name.c_str(), overload.c_str());
}

// The result holds a reference to the kernel's functor, which is never given back.
BoxedKernel current_kernel(const Operator& op, const std::string& key) {
  return functions.computed_kernel(op.definition, functions.parse_key(key)).kernel;
}

// Torch would print a warning that a kernel is overridden.
std::function<void()> register_kernel(const std::string& name, const std::string& overload,
                                      const std::string& key, BoxedFunction function) {
  SilentHandler silent;
  const std::unique_ptr<SilentHandler, void (*)(SilentHandler*)> restore(
      functions.warning_handler(), functions.set_warning_handler);
  functions.set_warning_handler(&silent);
  return functions
      .register_impl(functions.dispatcher(), {name, overload}, functions.parse_key(key),
                     {{nullptr, function}}, std::nullopt, nullptr, "opdock")
      .undo;
}

BoxedFunction kernel_without_derivative() {
  return functions.without_derivative().padded.kernel.function;
}

bool needs_autograd(const IValue& tensor, bool is_grad_enabled) {
  if (is_grad_enabled && functions.requires_grad(tensor.object)) return true;
  return get(shim.is_defined, functions.forward_grad(tensor.object, 0, tensor.tensor()));
}

bool is_lazy(const IValue& tensor) {
  return functions.is_negated(tensor.tensor()) || functions.is_conjugated(tensor.tensor());
}

bool is_plain(const IValue& tensor) {
  return !functions.is_negated(tensor.tensor()) &&
         (functions.names == nullptr || !functions.names(tensor.object).has_value);
}

bool is_autocasting(Device device) {
  return functions.is_autocast_enabled(static_cast<int8_t>(device.is_cpu() ? shim.cpu : shim.cuda));
}

int64_t version_of(const IValue& tensor) {
  return functions.is_inference(tensor.tensor()) ? 0 : functions.version(tensor.tensor());
}

void increment_version(const IValue& tensor) { functions.increment_version(tensor.tensor()); }

uint32_t backend_switches() {
  static void* const context = functions.context();
  return uint32_t{functions.uses_flash_attention(context)} | functions.uses_mkldnn(context) << 1;
}

}  // namespace opdock::torch
