// The processes of one job, and the groups that they form. Ranks must call collectives in the same
// order; those of one process take turns.
#pragma once

#include <opdock/ext/communicators.h>
#include <opdock/tensor_view.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/value.h"

namespace opdock::core {

class Link;
class Note;
class Runtime;
class World;
struct Communicator;

// Some ranks in some order, this one among them. It lives as long as its world.
class Group {
 public:
  Group(World& world, std::span<const int32_t> ranks, int position);
  ~Group();

  World& world() const { return world_; }
  std::span<const int32_t> ranks() const { return ranks_; }
  int size() const { return static_cast<int>(ranks_.size()); }
  int position() const { return position_; }

  // Counts the sharded calls whose kernel has failed on this rank. Ranks that differ in it have
  // taken different ways through their program, however alike their next calls look.
  void count_failed_call() { ++failed_calls_; }
  uint64_t failed_calls() const { return failed_calls_; }

 private:
  friend class Turn;
  friend class World;

  World& world_;
  std::vector<int32_t> ranks_;
  int position_;
  std::atomic<uint64_t> failed_calls_ = 0;
  std::vector<Note> notes_;                   // of the latest roll call
  std::vector<std::unique_ptr<Link>> links_;  // one for each kind of device that it has used
};

class World {
 public:
  // When ranks compare their calls before they make them.
  enum class Check { on_cpu, always, never };

  // What is left out stays as it is, which at first is as the environment says.
  struct Options {
    std::optional<int64_t> adopted;
    std::optional<double> timeout;  // in seconds
    std::optional<Check> check;
  };

  // Loads the communicator that comes with opdock for a kind of device, if one is called for. It
  // is asked only where no plugin has one.
  using Provider = std::function<void(int32_t device_type, bool is_adopting)>;

  explicit World(Runtime& runtime);
  ~World();

  void set_provider(Provider provider) { provider_ = std::move(provider); }

  // The first call meets the other processes. With no communicator, this one is alone.
  void join(const Options& options);
  bool has_joined() const { return has_joined_.load(std::memory_order_acquire); }

  // These join if need be, but otherwise involve no other rank.
  int rank() { return joined().rank_; }
  int size() { return joined().size_; }
  Group& group(std::span<const int32_t> ranks);
  // This rank's group in a grouping, which has the number of each rank's group, or is empty for
  // all.
  Group& group_in(Shape grouping);

 private:
  friend class Turn;

  World& joined() {
    if (!has_joined()) join({});
    return *this;
  }
  // Refuses a forked child, whose copy of the lock may be held.
  std::unique_lock<std::recursive_mutex> lock();
  // Null if there is none.
  const Communicator* find_communicator(int32_t device_type, bool is_adopting = false);

  Runtime& runtime_;
  Provider provider_;
  std::recursive_mutex mutex_;
  std::atomic<bool> has_joined_ = false;
  uint64_t forks_at_joining_ = 0;
  int32_t rank_ = 0;
  int32_t size_ = 1;
  double timeout_ = 0;
  Check check_ = Check::on_cpu;
  std::string failure_;  // once there is one, no collective runs any more
  std::vector<std::pair<int32_t, const Communicator*>> communicators_;
  const OpdockWorldDef* library_ = nullptr;
  void* handle_ = nullptr;
  std::vector<std::unique_ptr<Group>> groups_;  // the whole world first
};

}  // namespace opdock::core
