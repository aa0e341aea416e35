// One call under way: its stream, and all that has been lent to it and goes back when it ends.
#pragma once

#include <opdock/abi.h>

#include "core/arena.h"
#include "core/memory/tensor.h"
#include "core/runtime.h"

namespace opdock::core {

class PendingOutputs;

class CallContext : public OpdockContext {
 public:
  CallContext(const OpdockHost& table, Runtime& owner, const Snapshot& ops, Device on, void* queue)
      : OpdockContext{sizeof(OpdockContext), &table, on, on.is_cpu() ? nullptr : queue},
        runtime(owner),
        snapshot(ops),
        device_stream(queue) {}
  CallContext(const CallContext&) = delete;
  CallContext& operator=(const CallContext&) = delete;
  ~CallContext() {
    if (arena_ != nullptr) clean_up();
  }

  // The thread's scratch arena, rewound when the context ends.
  Arena& arena();

  // Runs `action` when the context ends, latest first.
  template <class Action>
  void defer(const Action& action) {
    struct Node : Cleanup {
      Action action;
    };
    const auto run = [](Cleanup& node) { static_cast<Node&>(node).action(); };
    cleanups_ = &arena().make<Node>(Cleanup{cleanups_, run}, action);
  }

  // New memory for a row-major description.
  TensorRef allocate(const OpdockTensor& description);

  // These last until the context ends.
  const OpdockTensor& keep(TensorRef tensor);
  void* scratch(size_t size, Device on);
  OpdockTensor temporary(Shape shape, DType dtype, Device on);
  // An exclusive state of the kernel's plugin. Asking again gives the same one.
  PluginState::Instance& borrow_state(const OpdockStateDef& def);

  Runtime& runtime;
  const Snapshot& snapshot;
  void* device_stream;             // the caller's, also when the kernel falls back to the CPU
  const Plugin* plugin = nullptr;  // whose kernel runs
  PendingOutputs* pending = nullptr;
  bool is_in_loop = false;

 private:
  struct Cleanup {
    Cleanup* next;
    void (*run)(Cleanup&);
  };

  struct Loan {
    Loan* next;
    PluginState::Instance* instance;
  };

  void clean_up();

  Arena* arena_ = nullptr;
  Cleanup* cleanups_ = nullptr;
  Loan* loans_ = nullptr;
  Arena::Mark mark_;
};

}  // namespace opdock::core
