// An op and its kernels, with all that a check needs to know of them. Describing an op does not
// open its plugin.
#pragma once

#include <opdock/op.h>

#include <optional>
#include <string>
#include <vector>

#include "core/schema/example.h"
#include "hosts/command/command_line.h"
#include "hosts/command/runtime/op_info.h"

namespace opdock::checker {

struct Kernel {
  size_t index;  // among the op's
  const OpdockKernelInfo* info;
  bool is_own;            // the plugin under check has this kernel
  std::string name;       // "cpu float32 onednn, from cpu"
  std::vector<int> args;  // the op's argument for each parameter before the outputs

  bool is_on_cpu() const { return info->device_type == OPDOCK_DEVICE_CPU; }
  bool has_predicate() const { return (info->flags & OPDOCK_KERNEL_HAS_PREDICATE) != 0; }
  bool lacks_cpu_features() const { return *info->missing_cpu != '\0'; }
  // Whether the error may be the host's way of saying that the predicate has declined the call.
  bool may_have_declined(const Error& error) const {
    return has_predicate() && error.code() == ErrorCode::unimplemented;
  }
  Span<const OpdockParam> params() const {
    return {info->signature->params, info->signature->param_count};
  }
  // The first float or complex dtype among its parameters, or else the first of any kind. Undefined
  // if every parameter takes any dtype.
  DType dtype() const;
};

struct OpUnderTest {
  // `file` is the plugin under check, as the runtime spells its path.
  OpUnderTest(const Op& found, std::string_view file);

  const OpdockArgInfo& arg(size_t index) const { return *info->args[index]; }
  const OpdockArgInfo& output(size_t index) const { return *info->outputs[index]; }
  bool is_pure() const { return (info->flags & OPDOCK_OP_EFFECTFUL) == 0; }
  // Whether the plugin under check defines the op or has a kernel for it.
  bool is_in_scope() const;
  // The op, its backward op, the backward op of that, and so on. Each comes once.
  std::vector<const OpUnderTest*> chain() const;
  std::vector<std::string> properties(std::string_view key) const;
  const core::ValueRange* range_of(size_t arg) const;

  Op handle;
  Op::Info info;
  std::string name;
  core::Schema schema;
  bool is_own;                  // the plugin under check defines the op
  std::vector<Kernel> kernels;  // best first
  core::Arena storage;
  std::vector<core::ValueRange> ranges;
  const OpUnderTest* backward = nullptr;
  const OpUnderTest* in_place = nullptr;  // the NAME_ that `inplace` adds
  const cli::Reference* python_reference = nullptr;
};

// "x", or "x[2]" for an item of a list.
std::string tensor_name(const OpdockArgInfo& arg, size_t item);

}  // namespace opdock::checker
