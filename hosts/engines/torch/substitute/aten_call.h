// A call of one of torch's own ops, from and to the stack of its dispatcher.
#pragma once

#include <memory_resource>
#include <optional>

#include "hosts/engines/substitution/engine_call.h"
#include "hosts/engines/torch/native/dispatcher.h"
#include "hosts/engines/torch/native/memory.h"
#include "hosts/engines/torch/substitute/constants.h"

namespace opdock::torch {

// The schema of an op that only reads its arguments, and returns new tensors.
struct AtenSchema {
  struct Arg {
    std::string name;
    bool is_dtype;  // the stack has a dtype as an integer
  };

  std::vector<Arg> args;
  size_t result_count;
};

// Why the adapter itself leaves a call to torch, as an index into `refusals`.
enum class Refusal { dtype, argument, tensor, autograd, random };
inline constexpr std::array refusals{
    "opdock lacks a dtype of the call", "an argument is of a type that mappings can't read",
    "an input is not a plain tensor", "autograd needs the ops that it is made of",
    "it draws random numbers"};

class AtenCall final : public substitution::EngineCall {
 public:
  // `original` is torch's kernel for this call.
  AtenCall(const AtenSchema& schema, BoxedKernel original, const Operator& op, KeySet keys,
           Stack& stack);

  // Fills in the arguments, or gives the reason why no kernel of opdock's can take them.
  std::optional<Refusal> read(const Constants& constants, bool is_composite);
  // Puts those results on the stack, in place of the arguments.
  void finish(substitution::Source source);

  EngineRun run_engine() override;
  void* allocate(size_t index, const OpdockTensor& description) override;
  const OpdockCallOptions& options() override;
  bool can_wait() const override;
  bool is_engine_imprecise() const override;

 private:
  template <class T>
  T* make(size_t count = 1) {
    return static_cast<T*>(arena_.allocate(count * sizeof(T), alignof(T)));
  }
  std::span<const IValue> args() const { return std::span(stack_).last(schema_.args.size()); }
  OpdockValue read_value(const IValue& value);
  OpdockValue read_list(std::span<const IValue> items);
  OpdockValue read_tensor(const IValue& value);

  const AtenSchema& schema_;
  BoxedKernel original_;
  const Operator& op_;
  KeySet keys_;
  Stack& stack_;

  alignas(std::max_align_t) std::array<std::byte, 2048> buffer_;
  std::pmr::monotonic_buffer_resource arena_{buffer_.data(), buffer_.size()};
  const Constants* constants_ = nullptr;
  bool is_composite_ = false;
  std::optional<Refusal> refusal_;

  OwnedStack engine_results_;
  std::vector<OpdockTensor> engine_descriptions_;
  std::pmr::vector<OwnedTensor> own_results_{&arena_};
  std::optional<OpdockThreadPool> pool_;
  std::optional<Memory> device_memory_;
  OpdockCallOptions options_{};
};

}  // namespace opdock::torch
