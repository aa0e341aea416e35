#include "hosts/engines/torch/native/slots.h"

#include <atomic>
#include <mutex>
#include <utility>

#include "hosts/engines/torch/native/declaration.h"
#include "hosts/engines/torch/native/threads.h"
#include "hosts/python/native/runtime_handle.h"

namespace opdock::torch {

using namespace python;

namespace {

// It is never freed, because torch's dispatcher can't drop a kernel that a thread is calling.
struct NativeKernel {
  std::atomic<const OpdockOp*> op;  // null until it is bound
  Signature signature;
};

// Torch gives a kernel no user pointer, so each slot has a function of its own.
constexpr size_t slot_count = 4096;
constinit std::array<const NativeKernel*, slot_count> slots{};
constinit size_t slots_in_use = 0;

// A carrier is a hidden op of torch's, through which a Python kernel reaches a native one. Carriers
// need no slot: they share one function, and the caller stores here which kernel it must run.
constinit thread_local const NativeKernel* carried = nullptr;

[[gnu::noinline]] void run(const NativeKernel* kernel, Word* stack) {
  std::string message;
  try {
    require(kernel != nullptr, "an op whose name ends with __carrier is for opdock's own use");
    const OpdockOp* op = kernel->op;
    require(op != nullptr, kernel->signature.name, ": a reload is changing it; call it again");
    return run_kernel(op, kernel->signature, stack);
  } catch (const std::exception& error) {
    // Torch fails on a message that is not UTF-8.
    const nb::gil_scoped_acquire gil;
    message = nb::str(to_str(error.what())).c_str();
  }
  shim.check(false, "run_kernel", "opdock", 0, message.c_str());
}

void run_carried(Word* stack, uint64_t /*arg_count*/, uint64_t /*result_count*/) {
  run(carried, stack);
}

template <size_t index>
void trampoline(Word* stack, uint64_t /*arg_count*/, uint64_t /*result_count*/) {
  run(slots[index], stack);
}

template <size_t... indices>
constexpr std::array<Kernel, slot_count> trampolines(std::index_sequence<indices...> /*all*/) {
  return {trampoline<indices>...};
}

constexpr std::array<Kernel, slot_count> kernels =
    trampolines(std::make_index_sequence<slot_count>());

class KernelHandle {
 public:
  KernelHandle(const Declaration& declaration, int form)
      : kernel_(new NativeKernel{nullptr, declaration.layout(Form{form}, Carrier::python)}) {}

  void bind(uintptr_t op) const { kernel_->op = reinterpret_cast<const OpdockOp*>(op); }

  void attach(const char* name_space, const char* name) const {
    const size_t index = slots_in_use;
    slots.at(index) = kernel_;
    ++slots_in_use;
    add_kernel(name_space, name, kernels[index]);
  }

  nb::object carry(nb::handle carrier, const nb::tuple& args) const {
    const NativeKernel* outer = std::exchange(carried, kernel_);
    PyObject* result = PyObject_Call(carrier.ptr(), args.ptr(), nullptr);
    carried = outer;
    return own(result);
  }

 private:
  NativeKernel* kernel_;
};

}  // namespace

void define_slots(nb::module_& module) {
  module.def("find_torch", [] {
    find_shim();
    static std::once_flag once;
    std::call_once(once, [] {
      watch_for_forks();
      define_op(private_namespace, text(python_marker, "() -> ()"));
    });
  });
  module.def("has_free_slot", [] { return slots_in_use < slot_count; });
  module.def("attach_carrier", [](const char* name_space, const char* name) {
    add_kernel(name_space, name, run_carried);
  });
  nb::class_<KernelHandle>(module, "Kernel")
      .def(nb::init<const Declaration&, int>())
      .def("bind", &KernelHandle::bind)
      .def("attach", &KernelHandle::attach)
      .def("carry", &KernelHandle::carry);
}

}  // namespace opdock::torch
