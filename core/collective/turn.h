// One collective's use of the world, which is this thread's alone for as long as it lasts.
#pragma once

#include "core/collective/link.h"
#include "core/collective/note.h"
#include "core/collective/world.h"

namespace opdock::core {

class Turn {
 public:
  // Throws if the world has failed.
  explicit Turn(Group& group);

  double timeout() const { return world_.timeout_; }
  // Null where the group has none for the device, or needs none.
  const OpdockCommunicatorDef* communicator(Device device) const;

  // Whether ranks compare each of their calls on that device.
  bool compares(Device device) const;
  // Waits for the group's other ranks, and throws unless their notes agree with this one.
  void compare(const Note& note) const;

  // Null until connect, which must follow a comparison.
  const Link* link(Device device) const;
  const Link& connect(Device device) const;

  // For work that other ranks count on. After an error they are out of step, so the world fails.
  template <class Work>
  void commit_to(const Work& work) const {
    try {
      work();
    } catch (const std::exception& error) {
      abandon(error.what());
      throw;
    }
  }

 private:
  void call_roll(std::span<const char> note) const;
  void abandon(const std::string& cause) const;

  Group& group_;
  World& world_;
  std::unique_lock<std::recursive_mutex> lock_;
};

}  // namespace opdock::core
