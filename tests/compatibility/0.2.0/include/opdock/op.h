// Calls of an op with boxed values, and prepared calls.
#pragma once

#include <opdock/c_api.h>
#include <opdock/tensor.h>
#include <opdock/value.h>

#include <memory>
#include <vector>

namespace opdock {

// The outputs of a call, one for each of the schema's. It owns those that opdock allocated.
class Outputs {
 public:
  explicit Outputs(size_t count) : values_(count) {}
  Outputs(Outputs&&) = default;
  Outputs& operator=(Outputs&& other) noexcept {
    values_.swap(other.values_);
    return *this;
  }
  ~Outputs() {
    for (Value& value : values_) opdock_value_release(&value);
  }

  size_t size() const { return values_.size(); }
  Span<Value> values() { return values_; }

  // Empty if the op did not produce it.
  Tensor tensor(size_t index = 0) const { return to_tensor(values_.at(index)); }
  std::vector<Tensor> list(size_t index = 0) const { return to_list(values_.at(index)); }

  static Tensor to_tensor(const OpdockValue& value) {
    require(value.type != OPDOCK_VALUE_LIST, "the output is a list, not a tensor");
    if (value.type != OPDOCK_VALUE_TENSOR) return {};
    // One that opdock did not allocate may be a plain description, which can't be counted.
    if ((value.flags & OPDOCK_VALUE_OWNED) == 0) return Tensor::from_description(*value.as.tensor);
    opdock_tensor_retain(value.as.tensor);
    return Tensor::adopt(value.as.tensor);
  }

  static std::vector<Tensor> to_list(const OpdockValue& value) {
    require(value.type != OPDOCK_VALUE_TENSOR, "the output is a tensor, not a list");
    std::vector<Tensor> tensors;
    if (value.type != OPDOCK_VALUE_LIST) return tensors;
    tensors.reserve(value.as.list.size);
    for (const OpdockValue& item :
         Span<const OpdockValue>(value.as.list.data, value.as.list.size)) {
      tensors.push_back(to_tensor(item));
    }
    return tensors;
  }

 private:
  std::vector<Value> values_;
};

// A call whose checks, inference and choice of kernel are done. One thread at a time.
class PreparedCall {
 public:
  explicit PreparedCall(OpdockPreparedCall* raw) : raw_(raw, opdock_prepared_destroy) {}

  void run() { check(opdock_prepared_run(raw_.get())); }
  // Moves one tensor to other memory. Tensors count through the arguments and then the outputs.
  void set_data(size_t tensor, const void* data) {
    check(opdock_prepared_set_data(raw_.get(), tensor, const_cast<void*>(data)));
  }

 private:
  std::unique_ptr<OpdockPreparedCall, void (*)(OpdockPreparedCall*)> raw_;
};

// An op of a runtime, which must outlive it. It follows reloads; see OpdockOp.
class Op {
 public:
  using Info = std::unique_ptr<const OpdockOpInfo, void (*)(const OpdockOpInfo*)>;

  explicit Op(const OpdockOp* raw) : raw_(raw), output_count_(describe()->output_count) {}

  // Calls the op, and allocates all outputs: add({x, y}).tensor().
  Outputs operator()(Span<const Value> args) const {
    Outputs outputs(output_count_);
    call(args, outputs.values());
    for (Value& output : outputs.values()) hold(output);
    return outputs;
  }

  // Writes to the given tensors, and allocates nothing: add.call_into({x, y}, {sum}).
  void call_into(Span<const Value> args, Span<const Value> outputs) const {
    call(args, given(outputs));
  }

  // With any mix of given, allocated and skipped outputs; see opdock_op_call.
  void call(Span<const Value> args, Span<Value> outputs, void* stream = nullptr) const {
    const OpdockCallOptions options{sizeof options, stream, nullptr, nullptr, 0};
    check(opdock_op_call(raw_, args.data(), args.size(), outputs.data(), outputs.size(),
                         stream != nullptr ? &options : nullptr));
  }

  // Prepares call_into(args, outputs), to run it many times.
  PreparedCall prepare(Span<const Value> args, Span<const Value> outputs,
                       void* stream = nullptr) const {
    const OpdockCallOptions options{sizeof options, stream, nullptr, nullptr, 0};
    OpdockPreparedCall* call = nullptr;
    check(opdock_op_prepare(raw_, args.data(), args.size(), given(outputs).data(), outputs.size(),
                            &options, &call));
    return PreparedCall(call);
  }

  // The op's schema, kernels and properties: see OpdockOpInfo.
  Info describe() const {
    const OpdockOpInfo* info = nullptr;
    check(opdock_op_describe(raw_, &info));
    return {info, opdock_op_info_release};
  }

  const OpdockOp* raw() const { return raw_; }

 private:
  // An in-place output is the argument itself, which may be gone before the outputs are.
  static void hold(OpdockValue& output) {
    if (output.type == OPDOCK_VALUE_LIST) {
      for (size_t i = 0; i < output.as.list.size; ++i) hold(output.as.list.data[i]);
    } else if (output.type == OPDOCK_VALUE_TENSOR && (output.flags & OPDOCK_VALUE_OWNED) == 0) {
      output.as.tensor = Outputs::to_tensor(output).release();
      output.flags = OPDOCK_VALUE_OWNED;
    }
  }

  // opdock stores into an output only if it is none, so these can be const.
  static Span<Value> given(Span<const Value> outputs) {
    for (const Value& output : outputs) {
      const bool is_list = output.type == OPDOCK_VALUE_LIST;
      const OpdockValue* items = is_list ? output.as.list.data : &output;
      for (size_t i = 0; i < (is_list ? output.as.list.size : 1); ++i) {
        require(items[i].type != OPDOCK_VALUE_NONE,
                "each output must be a tensor or Value::skip()");
      }
    }
    return {const_cast<Value*>(outputs.data()), outputs.size()};
  }

  const OpdockOp* raw_;
  size_t output_count_;
};

}  // namespace opdock
