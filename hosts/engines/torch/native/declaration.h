// An op of opdock's as the ops of torch's that stand for it: their names, their schemas, and how
// those lie on a kernel's stack. The Python package and libopdock_torch.so both take them from
// here.
#pragma once

#include <opdock/op.h>

#include <string>
#include <utility>
#include <vector>

#include "hosts/engines/torch/native/kernel.h"

namespace opdock::torch {

enum class Form {
  // What users call, unless the op's outputs are its inputs or views of them.
  plain,
  // What users call in those cases. Tracing decomposes it into `writing`, or torch's own reshape.
  aliasing,
  // Returns the outputs that further arguments ask for: intermediates, or only some gradients.
  masked,
  // Writes in place and returns only the other outputs, which is all that torch.compile can trace.
  writing,
  // Writes to copies and returns all outputs. It is traced where `writing` would go wrong.
  copying
};

// The stable interface has no Scalar. A kernel that meets one reaches the native kernel through a
// hidden op with another schema, a carrier.
enum class Carrier {
  none,
  python,   // each Scalar is a tensor
  libtorch  // a bool holds the place of a Scalar or a list of them
};

// AOTInductor passes None for an empty list, and in PyTorch 2.10 it turns a dtype into another one,
// such as float32 into float64. So a package makes such a call through a twin of the op, which
// takes None for an empty list and a name for a dtype.
enum class Caller { user, package };

class Declaration {
 public:
  // Of the op as it is now.
  Declaration(OpdockRuntime* runtime, const std::string& name);

  const OpdockOp* op() const { return op_; }
  const std::string& name_space() const { return name_space_; }
  // The one that users call comes first.
  const std::vector<Form>& forms() const { return forms_; }
  bool is_effectful() const { return (info_->flags & OPDOCK_OP_EFFECTFUL) != 0; }
  // Whether a second call on the same inputs gives the same results, as a collective does.
  bool is_repeatable() const;
  // Whether both the op and its backward op are views. A view may also negate its gradient.
  bool is_reshape() const { return is_reshape_; }
  // The policy, "float32" or "lower", of each type of device that has one.
  std::vector<std::pair<std::string, std::string>> autocast() const;

  // Without the namespace. `digest` is empty for the first schema that the op has in a process.
  std::string name(Form form, const std::string& digest, Caller caller = Caller::user) const;
  // All that follows the name: "(Tensor x, float bias=0.0) -> (Tensor)".
  std::string schema(Form form, Carrier carrier, Caller caller = Caller::user) const;
  Signature layout(Form form, Carrier carrier, Caller caller = Caller::user) const;
  bool has_twin(Form form) const;
  // The indices of the outputs that the form returns.
  std::vector<size_t> returned(Form form) const;
  bool is_mutable(Form form) const;
  // TorchScript never merges, moves or drops a call of a conservative op. Such a schema may have no
  // alias marks.
  bool is_conservative(Form form) const;
  // None stands for an absent tensor, no dtype or device, or a default that has no literal.
  bool is_optional(size_t index) const;

  // Everything about the op that can't change once torch's dispatcher knows it.
  std::string contract() const;
  // Of the contract and the autocast policies. Saved programs hold it, so it must never change.
  std::string digest() const;

 private:
  bool is_written(size_t arg) const;
  std::string alias_mark(Form form, int32_t arg) const;
  std::string keyword_of(size_t arg) const;

  OpdockRuntime* runtime_;
  const OpdockOp* op_;
  Op::Info info_;
  Span<const OpdockArgInfo* const> args_;
  Span<const OpdockArgInfo* const> outputs_;
  std::string name_space_;
  std::vector<Form> forms_;
  bool is_reshape_ = false;
};

}  // namespace opdock::torch
