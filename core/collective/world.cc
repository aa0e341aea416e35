#include "core/collective/world.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <numeric>

#include "core/call/workspace.h"
#include "core/collective/link.h"
#include "core/collective/note.h"
#include "core/error.h"
#include "core/threads/fork_safety.h"

namespace opdock::core {
namespace {

constexpr double default_timeout = 300;

std::string_view variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

double timeout_from_environment() {
  const std::string_view given = variable("OPDOCK_COLLECTIVE_TIMEOUT");
  if (given.empty()) return default_timeout;
  double seconds = 0;
  const char* end = std::to_address(given.end());
  require(std::from_chars(std::to_address(given.begin()), end, seconds).ptr == end && seconds > 0,
          "OPDOCK_COLLECTIVE_TIMEOUT is \"", given, "\", but must be a positive number of seconds");
  return seconds;
}

World::Check check_from_environment() {
  const std::string_view given = variable("OPDOCK_COLLECTIVE_CHECK");
  if (given.empty()) return World::Check::on_cpu;
  require(given == "0" || given == "1", "OPDOCK_COLLECTIVE_CHECK is \"", given,
          "\", but must be 0 or 1");
  return given == "1" ? World::Check::always : World::Check::never;
}

// A communicator's library may have threads and exit handlers that run the plugin's code.
void keep_for_good(std::shared_ptr<const Plugin> plugin) {
  static auto* const kept = new std::vector<std::shared_ptr<const Plugin>>();
  const std::scoped_lock lock(loading_mutex());
  kept->push_back(std::move(plugin));
}

}  // namespace

Group::Group(World& world, std::span<const int32_t> ranks, int position)
    : world_(world),
      ranks_(ranks.begin(), ranks.end()),
      position_(position),
      notes_(ranks.size()) {}

Group::~Group() = default;

World::World(Runtime& runtime) : runtime_(runtime) {}

World::~World() {
  if (!has_joined() || forks_at_joining_ != fork_count()) return;
  for (const auto& group : groups_) {
    for (const auto& link : group->links_) link->disconnect(!failure_.empty());
  }
  if (library_ != nullptr) library_->leave(handle_);
}

std::unique_lock<std::recursive_mutex> World::lock() {
  if (has_joined() && size_ > 1 && forks_at_joining_ != fork_count()) {
    fail(ErrorCode::failed, "this process was forked from rank ", rank_,
         ", and only that one can take part in collectives");
  }
  return std::unique_lock(mutex_);
}

void World::join(const Options& options) {
  const auto held = lock();
  require(options.timeout.value_or(1) > 0, "the timeout is ", options.timeout.value_or(1),
          ", but must be a positive number of seconds");
  if (has_joined()) {
    require(!options.adopted, "this process has already joined a world, as rank ", rank_, " of ",
            size_, "; adopt a communicator before any other use of ranks");
    timeout_ = options.timeout.value_or(timeout_);
    check_ = options.check.value_or(check_);
    return;
  }

  timeout_ = options.timeout ? *options.timeout : timeout_from_environment();
  check_ = options.check ? *options.check : check_from_environment();
  if (const Communicator* cpu = find_communicator(OPDOCK_DEVICE_CPU, options.adopted.has_value())) {
    const OpdockJoining joining{sizeof joining, options.adopted ? &*options.adopted : nullptr,
                                timeout_};
    check(cpu->world.join(cpu->def.user, &host_table(), &joining, &handle_, &rank_, &size_));
    library_ = &cpu->world;
  } else if (options.adopted) {
    communicators_.clear();
    fail(ErrorCode::not_found, "no plugin has a communicator that could adopt one");
  }
  std::vector<int32_t> all(size_);
  std::iota(all.begin(), all.end(), 0);
  groups_.push_back(std::make_unique<Group>(*this, all, rank_));
  forks_at_joining_ = fork_count();
  has_joined_.store(true, std::memory_order_release);
}

const Communicator* World::find_communicator(int32_t device_type, bool is_adopting) {
  for (const auto& [type, communicator] : communicators_) {
    if (type == device_type) return communicator;
  }
  const auto find_plugin = [&] {
    const EpochGuard guard(Workspace::of_this_thread().reader);
    return runtime_.registry().current().communicator_plugin(device_type);
  };
  if (find_plugin() == nullptr && provider_) provider_(device_type, is_adopting);

  const Communicator* found = nullptr;
  if (std::shared_ptr<const Plugin> plugin = find_plugin()) {
    const std::vector<int32_t>& types = plugin->manifest().communicators;
    found = &plugin->code().communicators[std::ranges::find(types, device_type) - types.begin()];
    keep_for_good(std::move(plugin));
  }
  return communicators_.emplace_back(device_type, found).second;
}

Group& World::group(std::span<const int32_t> ranks) {
  const auto held = joined().lock();
  for (const auto& group : groups_) {
    if (std::ranges::equal(group->ranks(), ranks)) return *group;
  }
  std::vector<bool> is_member(size_);
  for (const int32_t rank : ranks) {
    require(rank >= 0 && rank < size_, "there is no rank ", rank, " in a world of ", size_);
    require(!is_member[rank], "rank ", rank, " is in a group twice");
    is_member[rank] = true;
  }
  require(is_member[rank_], "rank ", rank_, " is not in the group");
  const auto position = static_cast<int>(std::ranges::find(ranks, rank_) - ranks.begin());
  return *groups_.emplace_back(std::make_unique<Group>(*this, ranks, position));
}

Group& World::group_in(Shape grouping) {
  const auto held = joined().lock();
  if (grouping.empty()) return *groups_.front();
  require(std::ssize(grouping) == size_, "the grouping ", grouping, " is for ", grouping.size(),
          " ranks, but there are ", size_);
  Arena& arena = Workspace::of_this_thread().scratch;
  const ArenaScope scope(arena);
  ArenaList<int32_t> ranks(arena);
  for (int32_t rank = 0; rank < size_; ++rank) {
    if (grouping[rank] == grouping[rank_]) ranks.push_back(rank);
  }
  return group(ranks.items());
}

}  // namespace opdock::core
