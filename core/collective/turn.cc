#include "core/collective/turn.h"

#include <cstring>

#include "core/error.h"

namespace opdock::core {

Turn::Turn(Group& group) : group_(group), world_(group.world()), lock_(world_.lock()) {
  if (!world_.failure_.empty()) {
    fail(ErrorCode::failed,
         "no collective can run, since an earlier one failed: ", world_.failure_);
  }
}

const OpdockCommunicatorDef* Turn::communicator(Device device) const {
  if (device.is_cpu() && group_.size() == 1) return nullptr;
  const Communicator* found = world_.find_communicator(device.type);
  return found != nullptr ? &found->def : nullptr;
}

bool Turn::compares(Device device) const {
  return world_.check_ == World::Check::always ||
         (world_.check_ == World::Check::on_cpu && device.is_cpu());
}

void Turn::call_roll(std::span<const char> note) const {
  const OpdockRollCall roll_call{sizeof roll_call,
                                 group_.ranks_.data(),
                                 group_.ranks_.size(),
                                 {note.data(), note.size()},
                                 reinterpret_cast<char*>(group_.notes_.data()),
                                 sizeof(Note),
                                 timeout()};
  check(world_.library_->call_roll(world_.handle_, &host_table(), &roll_call));
}

void Turn::compare(const Note& note) const {
  if (group_.size() == 1) return;
  commit_to([&] { call_roll(note.bytes()); });
  const std::span<const Note> notes = group_.notes_;
  if (std::ranges::all_of(notes, [&](const Note& other) { return note.agrees_with(other); }))
    return;

  const std::string message = "the ranks disagree:" + describe_disagreement(group_, notes);
  // Within one group all have seen the same notes, and so are still in step.
  if (std::ranges::all_of(notes, [&](const Note& other) { return note.has_same_group(other); })) {
    fail(ErrorCode::invalid_argument, message);
  }
  abandon(message);
  fail(ErrorCode::failed, message);
}

const Link* Turn::link(Device device) const {
  for (const auto& link : group_.links_) {
    if (link->device().type == device.type) return link.get();
  }
  return nullptr;
}

const Link& Turn::connect(Device device) const {
  const auto share = [](void* user, void* data, size_t size) {
    const Turn& self = *static_cast<const Turn*>(user);
    return catch_errors([&] {
      require(size <= sizeof(Note), "a communicator can't share ", size, " bytes");
      if (self.group_.size() == 1 || size == 0) return;
      self.call_roll({static_cast<const char*>(data), size});
      std::memcpy(data, self.group_.notes_.data(), size);
    });
  };
  const OpdockConnecting connecting{sizeof connecting,
                                    device.is_cpu() ? world_.handle_ : nullptr,
                                    group_.ranks_.data(),
                                    group_.ranks_.size(),
                                    group_.position(),
                                    device,
                                    timeout(),
                                    share,
                                    const_cast<Turn*>(this)};
  return *group_.links_.emplace_back(std::make_unique<Link>(*communicator(device), connecting));
}

void Turn::abandon(const std::string& cause) const {
  if (group_.size() == 1) return;
  world_.failure_ = cause;
  world_.library_->abandon(world_.handle_, cause.c_str());
}

void barrier(Group& group) { Turn(group).compare(Note::of_barrier(group)); }

void refuse(Group& group, Device device, std::string_view cause) {
  const Turn turn(group);
  // A group's first collective is compared whatever the setting.
  const Device route = turn.communicator(device) != nullptr ? device : Device::cpu();
  if (turn.compares(device) || turn.link(route) == nullptr) {
    turn.compare(Note::of_refusal(group, cause));
  }
}

}  // namespace opdock::core
