// How to call an op's backward op, as far as the descriptions of the two ops decide it.
#pragma once

#include <opdock/c_api.h>
#include <opdock/error.h>

#include <string>
#include <vector>

namespace opdock {

// It holds no pointer into the descriptions. Make it again after a reload.
//
// Take scale(Tensor x, Tensor w, float bias) -> out, with the backward op
// scale_grad(Tensor w, Tensor out_grad) -> x_grad. Then `args` are ARG 1 and OUTPUT_GRAD 0, and
// `inputs[0]` has the backward op's output 0 for its gradient. `inputs[1]` has a refusal, since
// the gradient of w is neither given nor declared to be zero.
struct BackwardPlan {
  // An argument of the backward op.
  struct Argument {
    OpdockSource source;
    // It may be absent. Pass zeros for a missing gradient only if this is false.
    bool is_optional;
    // It is an input or output of the forward op whose elements are read, and so must be saved.
    bool is_saved;
  };

  // An argument of the forward op.
  struct Input {
    // The output of the backward op that is its gradient, or -1.
    int32_t gradient = -1;
    // If this is not empty, asking for its gradient is an error with this message. With neither a
    // gradient nor a refusal, the gradient is zero.
    std::string refusal;
  };

  // An output of the forward op.
  struct Output {
    // The backward op takes it or its gradient, so the forward call must not skip it.
    bool is_needed = false;
    // If this is not empty, passing a gradient for it is an error with this message.
    std::string refusal;
  };

  // `backward` describes the op that `forward.backward` names, and is null if there is none.
  BackwardPlan(const OpdockOpInfo& forward, const OpdockOpInfo* backward)
      : inputs(forward.arg_count), outputs(forward.output_count) {
    if (backward == nullptr) {
      refusal = "it has no backward op, and so no gradient";
    } else {
      bind(forward, *backward);
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      const OpdockArgInfo& arg = *forward.args[i];
      if (inputs[i].gradient >= 0 || (arg.flags & OPDOCK_ARG_ZERO_GRADIENT) != 0) continue;
      inputs[i].refusal =
          backward == nullptr ? refusal : text(backward->name, " gives no gradient for ", arg.name);
    }
  }

  // The backward op's arguments, as the caller's own type of value. `arg(i)` and `output(i)` give
  // those of the forward call, and `gradient(i, is_optional)` the gradient of its output i. An
  // attribute that keeps the backward op's own default is a T().
  template <class T, class GetArg, class GetOutput, class GetGradient>
  std::vector<T> arguments(const GetArg& arg, const GetOutput& output,
                           const GetGradient& gradient) const {
    std::vector<T> values(args.size());
    for (size_t i = 0; i < args.size(); ++i) {
      const int32_t kind = args[i].source.kind;
      const auto index = static_cast<size_t>(args[i].source.index);
      if (kind == OPDOCK_SOURCE_ARG) values[i] = arg(index);
      if (kind == OPDOCK_SOURCE_OUTPUT) values[i] = output(index);
      if (kind == OPDOCK_SOURCE_OUTPUT_GRAD) values[i] = gradient(index, args[i].is_optional);
    }
    return values;
  }

  // Not empty if there is no backward op. No refusal names the forward op; the caller adds that.
  std::string refusal;
  std::vector<Argument> args;
  std::vector<Input> inputs;
  std::vector<Output> outputs;

 private:
  void bind(const OpdockOpInfo& forward, const OpdockOpInfo& backward) {
    if (backward.arg_count != forward.backward_arg_count ||
        backward.output_count != forward.backward_output_count) {
      fail(ErrorCode::stale, forward.name, ": a reload has changed its backward op");
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i].refusal = text(backward.name, " takes no gradient of ", forward.outputs[i]->name);
    }
    for (size_t i = 0; i < backward.arg_count; ++i) {
      const OpdockArgInfo& arg = *backward.args[i];
      const OpdockSource source = forward.backward_args[i];
      const bool is_output = source.kind == OPDOCK_SOURCE_OUTPUT;
      const bool is_gradient = source.kind == OPDOCK_SOURCE_OUTPUT_GRAD;
      const bool is_read = arg.type == OPDOCK_VALUE_TENSOR && (arg.flags & OPDOCK_ARG_NO_DATA) == 0;
      args.push_back({source, (arg.flags & OPDOCK_ARG_OPTIONAL) != 0,
                      is_read && (is_output || source.kind == OPDOCK_SOURCE_ARG)});
      if (is_output || is_gradient) outputs[source.index].is_needed = true;
      if (is_gradient) outputs[source.index].refusal.clear();
    }
    for (size_t i = 0; i < backward.output_count; ++i) {
      inputs[forward.backward_outputs[i]].gradient = static_cast<int32_t>(i);
    }
  }
};

}  // namespace opdock
