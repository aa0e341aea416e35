// One call of an engine's own op, as an adapter shows it to a Substitution.
#pragma once

#include <opdock/c_api.h>
#include <opdock/tensor_view.h>

#include <span>
#include <string>
#include <vector>

namespace opdock::substitution {

// What all calls of one op, or of one node, have in common.
struct EngineOp {
  std::string type;     // as mappings know it: "add.Tensor"
  int64_t version = 0;  // of its op set
  std::string title;    // in the report: "aten::add.Tensor"
  // The names by which the user may choose it, beside that of the op which it is mapped to.
  std::vector<std::string> names;
  std::vector<bool> is_output_present;
  // Whatever else makes its calls differ from those of another op of that type.
  std::string variant;
};

// A TENSOR, or a LIST of tensors and NONEs, is a slot. Any other value is an attribute.
struct Argument {
  const char* name;
  OpdockValue value;
};

// Calls visit(tensor) for each tensor among the arguments, in their order.
template <class Visit>
void for_each_tensor(std::span<const Argument> arguments, const Visit& visit) {
  for (const Argument& argument : arguments) {
    const OpdockValue& value = argument.value;
    if (value.type == OPDOCK_VALUE_TENSOR) visit(*value.as.tensor);
    if (value.type != OPDOCK_VALUE_LIST) continue;
    for (const OpdockValue& item : std::span(value.as.list.data, value.as.list.size)) {
      if (item.type == OPDOCK_VALUE_TENSOR) visit(*item.as.tensor);
    }
  }
}

// It holds two sets of results, the engine's and opdock's, and the adapter hands one of them on.
class EngineCall {
 public:
  struct EngineRun {
    std::span<const OpdockTensor> results;  // until the next run; an absent one has no dtype
    double overhead = 0;  // seconds of the run that the engine would not have spent on its own
  };

  // Runs the engine's own kernel. Its errors pass through to the engine's caller.
  virtual EngineRun run_engine() = 0;
  // The engine's memory for one of opdock's results.
  virtual void* allocate(size_t index, const OpdockTensor& description) = 0;
  // The engine's threads, stream and allocator.
  virtual const OpdockCallOptions& options() = 0;

  // False for the rare results for which the engine's op and the mapped op are known to differ.
  virtual bool accepts_results() const { return true; }
  // False while nothing may wait for the device, as when a stream is being captured.
  virtual bool can_wait() const { return true; }
  // Whether the engine has been told to trade precision for speed, so that it is no reference.
  virtual bool is_engine_imprecise() const { return false; }

  std::span<const Argument> arguments;
  Device device = Device::cpu();
  int32_t threads = 1;
  uint32_t settings = 0;  // bits for those of the engine's switches that change its kernels
  // A kernel wins a race if it takes less than this share of the time of run_engine().
  double time_allowed = 0.97;

 protected:
  ~EngineCall() = default;
};

// Whose results the engine's caller gets. With none, the adapter has yet to run the engine.
enum class Source { none, engine, opdock };

}  // namespace opdock::substitution
