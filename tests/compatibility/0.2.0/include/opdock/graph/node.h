// A call of an op as a node of an engine's graph. A node has a flat list of inputs and one of
// outputs, all row-major and in the engine's memory, and never writes to an input. This header is
// C++20, and comes with the CMake target opdock::node. Every failure is an opdock::Error.
#pragma once

#include <opdock/op.h>

#include <array>
#include <memory>
#include <optional>

#include <opdock/graph/attributes.h>

namespace opdock::graph {

// What a graph stores of a node. It refers to the op and its arguments only by name, and so stays
// valid across reloads.
struct SavedNode {
  std::string op;
  Attributes attributes;
  std::vector<bool> is_input_present;  // for each input; false where an optional one is left out
};

// A row-major tensor in the engine's memory. The adapter sets `data`, and `device` if that is not
// the CPU.
class Buffer : public OpdockTensor {
 public:
  Buffer() : OpdockTensor{.device = Device::cpu(), .struct_size = sizeof(OpdockTensor)} {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  // Sets the dtype and the shape, which it copies. Returns whether either has changed.
  bool describe(DType new_dtype, Span<const int64_t> new_shape) {
    if (new_dtype == dtype && new_shape == TensorView(this).shape()) return false;
    redescribe(new_dtype, new_shape);
    return true;
  }

 private:
  void redescribe(DType new_dtype, Span<const int64_t> new_shape);

  // The shape, followed by the strides. Up to rank 4 they are inline, because in a large graph most
  // of a node's cost is its cache misses.
  std::array<int64_t, 8> few_dims_{};
  std::vector<int64_t> many_dims_;
};

// One tensor among the op's outputs: the output's index in the schema, and the index in its list.
struct Slot {
  size_t output;
  size_t item;
  bool is_wanted = true;  // only those that are wanted are outputs of the node

  bool operator==(const Slot&) const = default;
};

// A SavedNode, bound to the op's schema as it is now. The engine points the buffers at its memory
// and runs it, which allocates nothing. One thread at a time. The runtime must outlive it.
class Node {
 public:
  Node(OpdockRuntime* runtime, std::shared_ptr<const SavedNode> saved);

  // Whether plugins have changed since, so that a new Node must take this one's place.
  bool is_outdated() const { return opdock_runtime_generation(runtime_) != generation_; }
  const std::shared_ptr<const SavedNode>& saved() const { return saved_; }
  const OpdockOpInfo& info() const { return *info_; }

  Span<Buffer> inputs() { return inputs_; }
  // Whether an input stands for a Scalar or IntArray, so that shapes may depend on its elements.
  bool has_attribute_inputs() const { return has_attribute_inputs_; }

  // Infers the op's outputs from a meta for each input, or without metas from the inputs' buffers.
  // With metas, the value of an attribute that comes as an input is unknown.
  Outputs infer(Span<OpdockMetaTensor> metas = {});
  // The rule of the call that the inputs' buffers describe.
  std::unique_ptr<const OpdockRule, void (*)(const OpdockRule*)> rule() const;
  // The node's outputs, if it has the attribute opdock.outputs.
  const std::optional<std::vector<Slot>>& named_slots() const { return named_slots_; }
  // The named slots, or else all outputs that the call produces, except the intermediate ones.
  std::vector<Slot> slots(Outputs& inferred) const;

  // Makes a buffer for each slot that is wanted. The adapter describes it and sets its data.
  void set_outputs(const std::vector<Slot>& slots);
  Span<Buffer> outputs() { return outputs_; }
  // For an output whose size the kernel finds: opdock allocates it in the next run.
  void leave_to_kernel(size_t output);
  // Takes such an output after the run.
  Tensor take_result(size_t output);

  void run(const OpdockCallOptions& options);

 private:
  struct Overwrite {
    const Buffer* input;
    const Buffer* output;
  };

  void decode_attributes();
  std::vector<size_t> assign_inputs() const;
  void bind_inputs();
  void name_slots();
  void overwrite_in_outputs(const std::vector<Slot>& slots);

  OpdockRuntime* runtime_;
  std::shared_ptr<const SavedNode> saved_;
  uint64_t generation_;
  Op op_;
  Op::Info info_;
  bool has_attribute_inputs_ = false;
  std::optional<std::vector<Slot>> named_slots_;

  std::vector<Argument> arguments_;
  std::vector<Value> args_;
  std::vector<Buffer> inputs_;
  std::vector<Value*> input_values_;  // in args_ or a list there; null for an absent input

  std::vector<std::vector<Value>> result_items_;
  std::vector<Value> results_;
  std::vector<Buffer> outputs_;
  std::vector<Value*> output_values_;
  std::vector<Overwrite> overwrites_;
};

// Finds an op by its full name, or throws.
Op find_op(OpdockRuntime* runtime, const std::string& name);

// The shape and dtype that were inferred for a slot. Throws if the call does not produce it.
const OpdockMetaTensor& meta_at(const OpdockOpInfo& op, Outputs& inferred, Slot slot);

// Puts the subject before the message of whatever `work` throws.
template <class Work>
void with_subject(std::string_view subject, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    fail(error.code(), subject, ": ", error.what());
  }
}

// Runs `work` again if a reload changes the op's schema between binding a Node and running it.
template <class Work>
void retry_if_stale(const Work& work) {
  for (int tries_left = 8;; --tries_left) {
    try {
      return work();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::stale || tries_left == 0) throw;
    }
  }
}

}  // namespace opdock::graph
