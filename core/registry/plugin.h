// A plugin in the core's eyes: a checked manifest, and code that is opened at its first use.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/registry/manifest.h"
#include "core/registry/plugin_state.h"
#include "core/registry/registration.h"
#include "core/registry/signature.h"
#include "core/schema/op_definition.h"

namespace opdock::core {

struct OpenLibrary {
  OpdockPluginEntry entry = nullptr;
  // Keeps the code in memory. It is dropped, on any thread, once the last call has ended and the
  // plugin's state and device memory are gone.
  std::shared_ptr<void> handle;
  std::string digest;  // if these are other bytes than the Plugin was made for
};

// An op that the plugin defines. An in-place variant shares its original's functions and kernels.
struct PluginOp {
  OpDefinition definition;
  size_t index;  // of the original, in the manifest
  Binding rule_binding;
  Binding infer_binding;
  Binding shard_binding;
};

class Plugin {
 public:
  // Called under the loading mutex, which it may release while it waits. It is called again at the
  // next use if it throws.
  using Opener = std::function<OpenLibrary()>;

  // Throws bad_plugin if a schema, property or signature is wrong. `file` and `digest` only
  // describe it.
  Plugin(Manifest manifest, std::string file, std::string digest, Opener open);
  ~Plugin();

  const Manifest& manifest() const { return manifest_; }
  const std::string& file() const { return file_; }
  const std::string& digest() const {
    return is_open() && !library_.digest.empty() ? library_.digest : digest_;
  }
  // No other Plugin of this process has had the same one.
  uint64_t serial() const { return serial_; }
  // Those of the manifest in its order, and then the in-place variants.
  std::span<const PluginOp> ops() const { return ops_; }

  // Opens the library at the first call. Its entry must register what the manifest says.
  const PluginCode& code() const {
    if (!is_open()) open();
    return code_;
  }
  bool is_open() const { return is_open_.load(std::memory_order_acquire); }
  // Whether the last attempt to open it has failed.
  bool has_failed_to_open() const { return has_failed_.load() && !is_open(); }

  PluginState& state() const { return state_; }

 private:
  void open() const;

  Manifest manifest_;
  std::string file_;
  std::string digest_;
  uint64_t serial_;
  std::vector<PluginOp> ops_;
  Opener opener_;

  mutable std::atomic<bool> is_open_ = false;
  mutable std::atomic<bool> has_failed_ = false;
  mutable OpenLibrary library_;
  mutable PluginCode code_;
  mutable PluginState state_;  // last, so that it is destroyed while the code is still there
};

}  // namespace opdock::core
