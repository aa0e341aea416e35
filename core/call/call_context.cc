#include "core/call/call_context.h"

#include "core/call/workspace.h"

namespace opdock::core {

CallContext::Holdings& CallContext::holdings() {
  if (holdings_ == nullptr) {
    Arena& arena = Workspace::of_this_thread().scratch;
    holdings_ = &arena.make<Holdings>(&arena, arena.mark());
  }
  return *holdings_;
}

void CallContext::clean_up() {
  for (Cleanup* cleanup = holdings_->cleanups; cleanup != nullptr; cleanup = cleanup->next) {
    cleanup->run(*cleanup);
  }
  for (const Loan* loan = holdings().loans; loan != nullptr; loan = loan->next)
    loan->instance->give_back();
  holdings_->arena->rewind(holdings_->mark);
}

TensorRef CallContext::allocate(const OpdockTensor& description) {
  if (Device(description.device).is_cpu())
    return allocate_on_cpu(description, runtime().allocator());
  return allocate_on_device(description, snapshot().backend(description.device), device_stream);
}

const OpdockTensor& CallContext::keep(TensorRef tensor) {
  defer([kept = tensor.get()] { release(kept); });
  return *tensor.release();
}

void* CallContext::scratch(size_t size, Device on) {
  constexpr size_t largest_in_arena = 4096;
  size = std::max<size_t>(size, 1);
  if (on.is_cpu() && size <= largest_in_arena) return arena().allocate(size, tensor_alignment);

  // The cleanup comes first, so that no failure can lose the memory.
  void*& memory = arena().make<void*>();
  if (on.is_cpu()) {
    const Allocator& allocator = runtime().allocator();
    defer([&memory, &allocator, size] {
      if (memory != nullptr) allocator.release(allocator.user, memory, size);
    });
    memory = allocator.allocate(allocator.user, size);
  } else {
    const Backend& backend = *snapshot().backend(on);
    defer([&memory, &backend, on, size, queue = device_stream] {
      if (memory != nullptr) backend.release(on, memory, size, queue);
    });
    memory = backend.allocate(on, size, device_stream);
  }
  if (memory == nullptr) fail_out_of_memory(size);
  return memory;
}

OpdockTensor CallContext::temporary(Shape shape, DType dtype, Device on) {
  OpdockTensor tensor = describe_dense(shape, dtype, on, arena());
  tensor.data = scratch(numel(tensor) * dtype.size(), on);
  return tensor;
}

PluginState::Instance& CallContext::borrow_state(const OpdockStateDef& def) {
  for (const Loan* loan = holdings().loans; loan != nullptr; loan = loan->next) {
    if (is_same_state(loan->instance->def, def)) return *loan->instance;
  }
  Loan& loan = arena().make<Loan>();
  loan.instance = &plugin().state().acquire(def, this);
  loan.next = std::exchange(holdings().loans, &loan);
  return *loan.instance;
}

}  // namespace opdock::core
