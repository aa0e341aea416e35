#include "core/registry/plugin.h"

#include <glog/logging.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/base/cpu_features.h"
#include "core/base/error.h"
#include "core/base/fork_safety.h"
#include "core/registry/output_dtypes.h"
#include "core/schema/gradient.h"
#include "core/tensor/constant.h"

namespace opdock::core {
namespace {

uint64_t next_serial() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

void check_identity(const Manifest& manifest) {
  require(is_identifier(manifest.name), "the plugin's name \"", manifest.name,
          "\" is not an identifier");
  require(manifest.name_space.empty() || is_identifier(manifest.name_space), "the namespace \"",
          manifest.name_space, "\" is not an identifier");
  require(!manifest.version.empty(), "the plugin's version is empty");
  require(manifest.abi_version >= 1, "the plugin states no ABI version");
}

OpDefinition define(const Manifest& manifest, const OpManifest& declared) {
  // Until the schema is parsed the op has no name, and the start of the schema stands in.
  const std::string_view start = std::string_view(declared.schema).substr(0, 64);
  OpDefinition op = with_subject(start.substr(0, start.find('(')),
                                 [&] { return define_op(manifest.name_space, declared.schema); });
  op.has_rule_function = declared.rule_function.has_value();
  op.has_infer_function = declared.infer_function.has_value();
  with_subject(op.name, [&] {
    std::unordered_set<std::string_view> keys;
    for (const auto& [key, value] : declared.properties) {
      require(keys.insert(key).second || key == "example", key, " is set twice");
      set_property(op, key, value);
    }
    require(!op.rule || !op.has_rule_function, "it has both a rule and a rule function");
  });
  return op;
}

PluginOp bind_functions(OpDefinition definition, const OpManifest& declared, size_t index) {
  PluginOp result{std::move(definition), index};
  const OpDefinition& op = result.definition;
  const auto bind = [&](const std::optional<Signature>& signature, FunctionRole role,
                        std::string_view what) {
    if (!signature) return Binding();
    return with_subject(lazy_text(op.name, ": its ", what, " function does not fit the schema"),
                        [&] { return bind_signature(*signature, role, op); });
  };
  with_subject(op.name, [&] { check_shapes_are_defined(op); });
  result.rule_binding = bind(declared.rule_function, FunctionRole::rule, "rule");
  result.infer_binding = bind(declared.infer_function, FunctionRole::infer, "infer");
  result.shard_binding = bind(declared.shard_function, FunctionRole::infer, "shard");
  return result;
}

// Kernels for other plugins' ops are checked when the two meet.
void check_kernel(const KernelManifest& kernel, const OpDefinition* own_op) {
  require(kernel.device_type > 0, "a kernel of ", kernel.op, " names no device");
  require(kernel.layout >= OPDOCK_LAYOUT_NONE && kernel.layout <= OPDOCK_LAYOUT_NHWC,
          "a kernel of ", kernel.op, " has the unknown layout ", kernel.layout);
  with_subject(lazy_text("needs_cpu of a kernel of ", kernel.op),
               [&] { parse_cpu_features(kernel.needs_cpu.value_or("")); });
  if (own_op == nullptr) return;
  require(own_op->invoke.empty(), kernel.op, ": it has both a kernel and invoke");
  const auto subject = [&] {
    return text(kernel.op, ": the ", kernel_key(kernel), " kernel does not fit the schema");
  };
  with_subject(subject, [&] {
    bind_signature(kernel.signature, FunctionRole::kernel, *own_op);
    bind_predicate(kernel, *own_op);
  });
}

// Whether the plugin's own functions and kernels can be called as `op` now stands.
bool code_fits(const Manifest& manifest, const OpDefinition& op, size_t index) try {
  bind_functions(op, manifest.ops[index], index);
  bool has_code = !op.invoke.empty();
  for (const KernelManifest& kernel : manifest.kernels) {
    if (kernel.op != op.name) continue;
    bind_signature(kernel.signature, FunctionRole::kernel, op);
    bind_predicate(kernel, op);
    has_code = true;
  }
  return has_code;
} catch (const Error&) {
  return false;
}

// A plugin that has anything of use must load, so a kernel that lacks its `out_dtype` is otherwise
// only a note of the snapshot's.
void refuse_if_nothing_can_run(const Manifest& manifest, std::span<const PluginOp> ops) {
  if (!manifest.mappings.empty() || !manifest.device_types.empty() ||
      !manifest.communicators.empty()) {
    return;
  }
  std::optional<std::string> problem;
  size_t unusable = 0;
  for (const PluginOp& each : ops) {
    const OpDefinition& op = each.definition;
    // A call that skips one of several outputs may still reach the kernel.
    if (op.outputs.size() > 1) return;
    const size_t before = unusable;
    for (const KernelManifest& kernel : manifest.kernels) {
      if (kernel.op != op.name) continue;
      const Binding binding = bind_signature(kernel.signature, FunctionRole::kernel, op);
      problem = find_missing_out_dtype(kernel, binding, op);
      if (!problem) return;
      ++unusable;
    }
    if (unusable == before) return;
  }
  if (problem && unusable == manifest.kernels.size()) fail(ErrorCode::bad_plugin, *problem);
}

std::vector<PluginOp> define_all(const Manifest& manifest) {
  check_identity(manifest);
  std::vector<OpDefinition> definitions;
  definitions.reserve(manifest.ops.size());
  for (const OpManifest& op : manifest.ops) definitions.push_back(define(manifest, op));
  link_gradients(definitions);
  inherit_optional(definitions, [&](int op) { return code_fits(manifest, definitions[op], op); });

  std::vector<PluginOp> ops;
  std::unordered_map<std::string, size_t> indices;
  for (size_t i = 0; i < definitions.size(); ++i) {
    require(indices.emplace(definitions[i].name, i).second, definitions[i].name,
            " is defined twice");
    ops.push_back(bind_functions(std::move(definitions[i]), manifest.ops[i], i));
  }
  for (const KernelManifest& kernel : manifest.kernels) {
    const auto found = indices.find(kernel.op);
    check_kernel(kernel, found != indices.end() ? &ops[found->second].definition : nullptr);
  }
  refuse_if_nothing_can_run(manifest, ops);
  for (size_t i = 0; i < manifest.ops.size(); ++i) {
    std::optional<OpDefinition> variant = inplace_variant(ops[i].definition);
    if (!variant || indices.contains(variant->name)) continue;
    ops.push_back(
        {std::move(*variant), i, ops[i].rule_binding, ops[i].infer_binding, ops[i].shard_binding});
  }
  return ops;
}

}  // namespace

Plugin::Plugin(Manifest manifest, std::string file, std::string digest, Opener open)
    : manifest_(std::move(manifest)),
      file_(std::move(file)),
      digest_(std::move(digest)),
      serial_(next_serial()),
      opener_(std::move(open)) {
  try {
    ops_ = define_all(manifest_);
  } catch (const Error& error) {
    throw Error(ErrorCode::bad_plugin, error.what());
  }
}

Plugin::~Plugin() { release_packed_forms(serial_); }

void Plugin::open() const try {
  const std::scoped_lock lock(loading_mutex());
  if (is_open()) return;
  VLOG(1) << "opening " << file_;
  OpenLibrary library = opener_();
  if (is_open()) return;  // by another thread, while the opener waited
  Registration registration = with_subject(file_, [&] { return run_entry(library.entry); });
  if (registration.manifest != manifest_) {
    fail(ErrorCode::bad_plugin, file_,
         " does not register what it did before; registration must depend on the file alone");
  }
  library_ = std::move(library);
  code_ = std::move(registration.code);
  is_open_.store(true, std::memory_order_release);
} catch (const Error&) {
  has_failed_ = true;
  throw;
}

}  // namespace opdock::core
