// The observers of a runtime's calls, such as a profiler. With none, a call pays one branch.
#pragma once

#include <opdock/tensor_view.h>

#include <atomic>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace opdock::core {

class Plugin;

struct Event {
  enum class Kind { call, copy, fallback, collective, passed_over };

  Kind kind;
  const std::string& op;
  std::string detail;
  DType dtype;
  Device device;
  int64_t start_ns = 0;
  int64_t duration_ns = 0;
  uint64_t bytes = 0;
  const Plugin* plugin = nullptr;  // that has served a call
};

// On CLOCK_MONOTONIC.
int64_t now_ns();

class Observers {
 public:
  using Observer = std::function<void(const Event&)>;

  bool any() const { return any_.load(std::memory_order_relaxed); }

  void add(void* key, Observer observer);
  void remove(void* key);
  void tell(const Event& event);

 private:
  std::atomic<bool> any_ = false;
  std::vector<std::pair<void*, Observer>> observers_;
};

}  // namespace opdock::core
