// What a plugin's kernels keep between calls. No operation takes a lock.
#pragma once

#include <opdock/abi.h>

#include <atomic>

namespace opdock::core {

class PluginState {
 public:
  struct Instance {
    OpdockStateDef def;
    void* state;
    std::atomic<bool> is_lent;
    Instance* next;

    void give_back() { is_lent.store(false, std::memory_order_release); }
  };

  PluginState() = default;
  PluginState(const PluginState&) = delete;
  PluginState& operator=(const PluginState&) = delete;
  ~PluginState();

  // Creates it if need be. An exclusive instance is the caller's until it is given back.
  Instance& acquire(const OpdockStateDef& def, OpdockContext* context);

 private:
  std::atomic<Instance*> newest_ = nullptr;
};

// Whether the two describe the same state.
inline bool is_same_state(const OpdockStateDef& a, const OpdockStateDef& b) {
  return a.create == b.create && a.user == b.user && a.flags == b.flags;
}

}  // namespace opdock::core
