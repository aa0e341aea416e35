// The way from one exact call of the engine's to a kernel: its mapping, and its outputs' shapes.
#pragma once

#include <optional>

#include "hosts/engines/substitution/layout.h"
#include "hosts/engines/substitution/mapping_context.h"

namespace opdock::substitution {

struct WrongShape {
  std::string difference;
};

class Route {
 public:
  // Throws an Error with the reason if the call has to stay with the engine.
  Route(OpdockRuntime* runtime, const char* dialect, const EngineOp& op, const EngineCall& call);

  // Takes the order of each output's axes, which run() needs. False if it has other ranks.
  bool lay_out(const std::vector<AxisOrder>& orders);
  // How the engine's results contradict the inferred ones, or nothing.
  std::optional<std::string> find_contradiction(std::span<const OpdockTensor> results) const;

  // Runs the kernel into the engine's memory. An engine may give out that memory only once. So if
  // the kernel sizes an output otherwise than `expected` has it, this throws WrongShape first.
  void run(EngineCall& call, std::span<const OpdockTensor> expected = {});
  // The same, and it names the kernels that this one calls.
  std::string run_observed(EngineCall& call, std::span<const OpdockTensor> expected = {});
  // Of the latest run.
  OpdockTensor result(size_t index) const;

  OpdockRuntime* runtime() const { return runtime_; }
  const char* mapped_op() const { return signature_->name; }
  // The name under which a decision records this kernel, and by which a difference is found.
  std::string kernel_name() const { return text(kernel, " from ", plugin); }

  std::string kernel;  // "softmax (cpu float32 highway)"
  std::string plugin;
  std::string kind;  // of the call, with the kernel
  // Places among the call's tensors: those whose elements the route depends on, and the first
  // input of the mapped op.
  std::vector<size_t> read;
  std::optional<size_t> first_input;

 private:
  struct Output {
    DType dtype;  // none if it is absent
    bool is_sized_by_kernel = false;
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
    AxisOrder order;
    void* data = nullptr;
  };

  void infer_outputs(MappingContext& context);
  void choose_kernel(const MappingContext& context);
  OpdockTensor allocate(EngineCall& call, size_t index);

  OpdockRuntime* runtime_;
  const char* dialect_;
  const EngineOp* op_;
  Device device_;
  Signature signature_;
  std::vector<Output> outputs_;
};

}  // namespace opdock::substitution
