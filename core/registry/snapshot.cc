#include "core/registry/snapshot.h"

#include <algorithm>
#include <ranges>

#include "core/base/cpu_features.h"
#include "core/base/error.h"
#include "core/registry/output_dtypes.h"

namespace opdock::core {
namespace {

constinit std::atomic<uint64_t> last_op_id = 0;

// Whether every call that one serves, the other does.
bool has_same_key(const Kernel& a, const Kernel& b) {
  const auto same_tensor = [](const Parameter& p, const Parameter& q) {
    return p.dtype == q.dtype && p.kind == q.kind;
  };
  const KernelManifest& x = a.manifest();
  const KernelManifest& y = b.manifest();
  return x.device_type == y.device_type && x.layout == y.layout &&
         a.binding.args == b.binding.args &&
         std::ranges::equal(x.signature.params, y.signature.params, same_tensor);
}

// The argument that an output is written over, or no_index.
int overwritten_arg(const OpDefinition& op, size_t output) {
  const OutputTraits& traits = op.outputs[output];
  return op.is_inplace && traits.view_arg == no_index ? traits.inplace_arg : no_index;
}

}  // namespace

Op Op::with_only(size_t kernel) const {
  return {snapshot, plugin, source, ++last_op_id, {kernels[kernel]}, handle};
}

Snapshot::Snapshot(std::vector<RankedPlugin> plugins) : plugins_(std::move(plugins)) {
  std::vector<const RankedPlugin*> accepted;
  accepted.reserve(plugins_.size());
  for (const RankedPlugin& ranked : plugins_) accepted.push_back(&ranked);
  while (!link(accepted)) {
    ops_.clear();
    shadowed_.clear();
    backends_.clear();
    communicators_.clear();
    std::erase_if(conflicts_, [](const Conflict& conflict) { return !conflict.is_rejection; });
  }
}

Snapshot::~Snapshot() {
  for (const auto& backend : backends_) backend->synchronize_if_used();
}

bool Snapshot::link(std::vector<const RankedPlugin*>& accepted) {
  for (const RankedPlugin* ranked : accepted) add_definitions(*ranked);
  const size_t rejected = std::erase_if(accepted, [&](const RankedPlugin* ranked) {
    try {
      add_kernels(*ranked);
      return false;
    } catch (const Error& error) {
      conflicts_.push_back({ranked->plugin.get(), true, error.what()});
      return true;
    }
  });
  if (rejected > 0) return false;
  for (const RankedPlugin* ranked : accepted) add_mappings(*ranked->plugin);
  for (Op& op : std::views::values(ops_)) {
    rank_kernels(op);
    if (!op.definition().invoke.empty()) link_invocation(op);
  }
  for (Op& op : std::views::values(ops_)) inherit_from_invoked(op);
  return true;
}

void Snapshot::add_definitions(const RankedPlugin& ranked) {
  const Plugin* plugin = ranked.plugin.get();
  for (const PluginOp& source : plugin->ops()) {
    const auto [place, is_new] = ops_.try_emplace(source.definition.name);
    Op& op = place->second;
    if (is_new) {
      op = {this, plugin, &source, ++last_op_id};
    } else {
      shadowed_.emplace(place->first, plugin);
      conflicts_.push_back(
          {plugin, false, text("its op ", place->first, " is shadowed by ", op.plugin->file())});
    }
  }
  for (size_t i = 0; i < plugin->manifest().device_types.size(); ++i) {
    const int32_t type = plugin->manifest().device_types[i];
    const auto found = std::ranges::find(backends_, type, &Backend::type);
    if (found == backends_.end()) {
      backends_.push_back(std::make_shared<Backend>(ranked.plugin, i));
    } else {
      conflicts_.push_back(
          {plugin, false,
           text("its device ", Device(type), " is shadowed by ", (*found)->plugin().file())});
    }
  }
  for (const int32_t type : plugin->manifest().communicators) {
    const auto [place, is_new] = communicators_.try_emplace(type, ranked.plugin);
    if (is_new) continue;
    conflicts_.push_back(
        {plugin, false,
         text("its ", Device(type), " communicator is shadowed by ", place->second->file())});
  }
}

// Kernels are written for their own plugin's op, or else for the one in their directory. So the cpu
// plugin's kernels keep to the standard op, also where a user's op of that name shadows it.
bool Snapshot::extends_shadowed_op(const Plugin& plugin, const Op& op) const {
  const auto is_beside = [&](const Plugin& other) {
    const auto directory = [](std::string_view file) {
      return file.substr(0, file.rfind('/') + 1);
    };
    return directory(other.file()) == directory(plugin.file());
  };
  const auto [first, last] = shadowed_.equal_range(op.definition().name);
  return std::any_of(first, last, [&](const auto& entry) {
    return entry.second == &plugin || (is_beside(*entry.second) && !is_beside(*op.plugin));
  });
}

void Snapshot::add_kernels(const RankedPlugin& ranked) {
  const Plugin* plugin = ranked.plugin.get();
  const std::vector<KernelManifest>& kernels = plugin->manifest().kernels;
  for (size_t i = 0; i < kernels.size(); ++i) {
    const std::string& name = kernels[i].op;
    const auto found = ops_.find(name);
    if (found == ops_.end()) {
      if (i > 0 && kernels[i - 1].op == name) continue;
      conflicts_.push_back(
          {plugin, false, text("it has kernels for ", name, ", which no plugin defines")});
      continue;
    }
    Op& op = found->second;
    const bool is_own = op.plugin == plugin;
    if (!is_own && extends_shadowed_op(*plugin, op)) continue;

    Kernel kernel{plugin, i, int64_t{kernels[i].priority} + ranked.priority};
    const auto subject = [&] {
      return text(name, ": the ", kernel_key(kernels[i]), " kernel does not fit ",
                  format_schema(name, op.definition().schema));
    };
    with_subject(subject, [&] {
      require(op.definition().invoke.empty(), "the op invokes another, and takes no kernels");
      kernel.binding = bind_signature(kernels[i].signature,
                                      is_own ? FunctionRole::kernel : FunctionRole::foreign_kernel,
                                      op.definition());
      kernel.predicate = bind_predicate(kernels[i], op.definition());
    });
    if (auto problem = find_missing_out_dtype(kernels[i], kernel.binding, op.definition())) {
      conflicts_.push_back({plugin, false, std::move(*problem)});
    }
    if (const auto& needs = kernels[i].needs_cpu) {
      kernel.missing_cpu_features = parse_cpu_features(*needs) & ~available_cpu_features();
    }
    const auto variant = ops_.find(name + '_');
    if (variant != ops_.end() && variant->second.plugin == op.plugin &&
        variant->second.source->index == op.source->index) {
      variant->second.kernels.push_back(kernel);
    }
    op.kernels.push_back(std::move(kernel));
  }
}

void Snapshot::add_mappings(const Plugin& plugin) {
  const std::vector<MappingManifest>& all = plugin.manifest().mappings;
  for (size_t i = 0; i < all.size(); ++i) {
    const auto [place, is_new] = mappings_.try_emplace({all[i].dialect, all[i].type}, &plugin, i);
    if (is_new) continue;
    conflicts_.push_back({&plugin, false,
                          text("its mapping of ", all[i].dialect, ' ', all[i].type,
                               " is shadowed by ", place->second.plugin->file())});
  }
}

void Snapshot::rank_kernels(Op& op) {
  std::ranges::stable_sort(op.kernels, std::greater(), &Kernel::priority);
  for (auto kernel = op.kernels.begin(); kernel != op.kernels.end(); ++kernel) {
    const auto winner = std::find_if(op.kernels.begin(), kernel, [&](const Kernel& earlier) {
      return earlier.plugin != kernel->plugin && earlier.priority == kernel->priority &&
             earlier.is_unconditional() && has_same_key(earlier, *kernel);
    });
    if (winner == kernel || kernel->manifest().op != op.definition().name) continue;
    conflicts_.push_back(
        {kernel->plugin, false,
         text("its ", kernel_key(kernel->manifest()), " kernel of ", op.definition().name,
              " is shadowed by ", winner->plugin->file(), ", which has the same priority")});
  }
}

void Snapshot::link_invocation(Op& op) const {
  try {
    const std::string name = invoked_name(op.definition());
    const Op* target = find(text(op.plugin->manifest().name_space, '.', name));
    // An op, or its in-place variant, that invokes its own name means another plugin's op.
    if (target == nullptr ||
        (target->plugin == op.plugin && target->source->index == op.source->index)) {
      target = find(name);
    }
    require(target != nullptr, "no plugin defines ", name);
    for (const Op* next = target; next != nullptr; next = next->invoked) {
      require(next != &op, "it ends up invoking itself");
    }
    op.invocation.emplace(op.definition(), target->definition());
    op.invoked = target;
  } catch (const Error& error) {
    op.invoke_problem = text("it can't invoke ", op.definition().invoke, ": ", error.what());
  }
}

void Snapshot::inherit_from_invoked(Op& op) {
  if (op.invoked == nullptr || op.linked != nullptr) return;
  inherit_from_invoked(ops_.at(op.invoked->definition().name));
  const OpDefinition& own = op.source->definition;
  const OpDefinition& target = op.invoked->definition();
  auto linked = std::make_unique<OpDefinition>(own);
  linked->is_effectful |= target.is_effectful;
  for (size_t i = 0; i < own.outputs.size(); ++i) {
    int overwritten = overwritten_arg(own, i);
    if (overwritten == no_index) overwritten = op.invocation->source_of(overwritten_arg(target, i));
    OutputTraits& output = linked->outputs[i];
    output.is_optional |= target.outputs[i].is_optional;
    output.inplace_arg = overwritten;
    output.view_arg =
        overwritten == no_index ? op.invocation->source_of(target.outputs[i].view_arg) : no_index;
    linked->is_inplace |= overwritten != no_index;
  }
  op.linked = std::move(linked);
}

std::vector<std::weak_ptr<const Plugin>> Snapshot::defining_plugins(const Op& op) const {
  std::vector<std::weak_ptr<const Plugin>> found;
  for (const Op* next = &op; next != nullptr; next = next->invoked) {
    const auto address = [](const RankedPlugin& ranked) { return ranked.plugin.get(); };
    found.emplace_back(std::ranges::find(plugins_, next->plugin, address)->plugin);
  }
  return found;
}

const Op* Snapshot::find(std::string_view name) const {
  const auto found = ops_.find(name);
  return found != ops_.end() ? &found->second : nullptr;
}

std::vector<std::string_view> Snapshot::op_names() const {
  const auto names = std::views::keys(ops_);
  return {names.begin(), names.end()};
}

std::shared_ptr<const Plugin> Snapshot::communicator_plugin(int32_t device_type) const {
  const auto found = communicators_.find(device_type);
  return found != communicators_.end() ? found->second : nullptr;
}

const std::shared_ptr<Backend>& Snapshot::backend(Device device) const {
  const auto found = std::ranges::find(backends_, device.type, &Backend::type);
  if (found == backends_.end()) fail(ErrorCode::not_found, "no plugin serves the device ", device);
  (*found)->require_device(device);
  return *found;
}

}  // namespace opdock::core
