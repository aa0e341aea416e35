// The ops of torch's for one schema of an op, with kernels that need no Python.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <string>
#include <vector>

#include "hosts/engines/torch/native/declaration.h"
#include "hosts/engines/torch/native/dispatcher.h"

namespace opdock::torch {

// Call it before the first Definition is made. Each call of an op then starts with `before_call`.
// It throws if this PyTorch lacks a function, or lays out its arguments in another way.
void prepare_definitions(void (*before_call)());

// It must never be freed, as torch's dispatcher can't drop an op that a program may have looked up.
class Definition {
 public:
  // What the kernels of one form need.
  struct Entry {
    const Definition* definition;
    Signature signature;
    Operator carrier;
    BoxedKernel carrier_kernel;
    // Whether a tensor that requires grad is refused at once, and not in the backward pass.
    bool refuses_gradients;
    bool is_mutable;
  };

  explicit Definition(const Declaration& declaration) : contract_(declaration.contract()) {}

  // Gives torch the ops. `digest` is a part of their names, and may be empty.
  void define(const Declaration& declaration, const std::string& digest);
  // Takes the kernels out of the dispatcher, and leaves the schemas.
  void drop_kernels();

  const std::string& contract() const { return contract_; }
  // Null while the op is gone or has another contract.
  const OpdockOp* op() const { return op_; }
  void bind(const OpdockOp* op) { op_ = op; }

 private:
  void define(const Declaration& declaration, const std::string& digest, Form form, Caller caller);

  std::string contract_;
  std::atomic<const OpdockOp*> op_ = nullptr;
  std::list<Entry> entries_;
  std::vector<std::function<void()>> kernel_removals_;
};

}  // namespace opdock::torch
