#include "hosts/python/native/torch/slots.h"

#include <atomic>

#include "hosts/python/native/op_handle.h"
#include "hosts/python/native/torch/kernel.h"
#include "hosts/python/native/torch/threads.h"

namespace opdock::python::torch {
namespace {

// A slot is never freed, nor is a signature: another thread may still be in a call.
struct Slot {
  std::atomic<const OpdockOp*> op;
  std::atomic<const Signature*> signature;
  LibraryObject* library;
};

// Torch gives a kernel no user pointer, so each slot has a function of its own.
constexpr size_t slot_count = 4096;
constinit std::array<Slot, slot_count> slots{};
constinit size_t slots_in_use = 0;

[[gnu::noinline]] void run_slot(Word* stack, size_t index) {
  std::string message;
  try {
    return run_kernel(slots[index].op, *slots[index].signature, stack);
  } catch (const std::exception& error) {
    // Torch fails on a message that is not UTF-8.
    const nb::gil_scoped_acquire gil;
    message = nb::str(to_str(error.what())).c_str();
  }
  shim.check(false, "run_kernel", "opdock", 0, message.c_str());
}

template <size_t index>
void trampoline(Word* stack, uint64_t /*arg_count*/, uint64_t /*result_count*/) {
  run_slot(stack, index);
}

template <size_t... indices>
constexpr std::array<Kernel, slot_count> trampolines(std::index_sequence<indices...> /*all*/) {
  return {trampoline<indices>...};
}

constexpr std::array<Kernel, slot_count> kernels =
    trampolines(std::make_index_sequence<slot_count>());

std::string to_string(nb::handle text) { return nb::cast<nb::str>(text).c_str(); }

std::vector<Signature::Arg> read_args(const nb::list& args) {
  std::vector<Signature::Arg> result;
  for (const nb::handle arg : args) {
    result.push_back({to_string(arg[0]), nb::cast<uint32_t>(arg[1]), nb::cast<bool>(arg[2]),
                      nb::cast<bool>(arg[3]), nb::cast<bool>(arg[4])});
  }
  return result;
}

class SlotHandle {
 public:
  SlotHandle() : index_(slots_in_use) {
    require(slots_in_use < slot_count, "the limit is ", slot_count, " ops in PyTorch");
    ++slots_in_use;
  }

  void bind(OpHandle& op) const {
    op.with_schema([&](const Schema& schema) {
      slots[index_].op = schema.op;
      return nb::none();
    });
  }

  void attach(const char* name_space, const char* name, OpHandle& op, const nb::list& args,
              const nb::list& masks, const nb::list& outputs) const {
    auto signature = std::make_unique<Signature>(op.runtime().raw());
    op.with_schema([&](const Schema& schema) {
      signature->name = schema.info->name;
      return nb::none();
    });
    signature->args = read_args(args);
    signature->masks = read_args(masks);
    for (const nb::handle output : outputs) {
      signature->outputs.push_back({to_string(output[0]),
                                    static_cast<Signature::Role>(nb::cast<int>(output[1])),
                                    nb::cast<bool>(output[2])});
    }
    Slot& slot = slots[index_];
    bind(op);
    slot.signature = signature.release();
    require_ok(
        shim.open_library(name_space, "CompositeExplicitAutograd", "opdock", 0, &slot.library));
    require_ok(shim.add_kernel(slot.library, name, kernels[index_], shim_version));
  }

  void detach() const {
    if (LibraryObject* library = std::exchange(slots[index_].library, nullptr)) {
      shim.delete_library(library);
    }
  }

 private:
  size_t index_;
};

}  // namespace

void define_slots(nb::module_& module) {
  watch_for_forks();
  module.def("find_torch", find_shim);
  nb::class_<SlotHandle>(module, "TorchSlot")
      .def(nb::init<>())
      .def("bind", &SlotHandle::bind)
      .def("attach", &SlotHandle::attach)
      .def("detach", &SlotHandle::detach);
}

}  // namespace opdock::python::torch
