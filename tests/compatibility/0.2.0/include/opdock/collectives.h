// Ranks and their collectives, in C++17. c_api/collectives.h gives the contract.
//
//   const opdock::World world(runtime);
//   opdock::Tensor total = world.all_reduce(x, "add", world.grouping(1, 2));
#pragma once

#include <opdock/c_api/collectives.h>
#include <opdock/host.h>

#include <optional>
#include <string_view>
#include <vector>

namespace opdock {

// Groups of one size, as the number of each rank's group. A default-made one has no numbers, and
// stands for the whole world.
class ReplicaGrouping {
 public:
  ReplicaGrouping() = default;
  explicit ReplicaGrouping(std::vector<int64_t> assignment) : assignment_(std::move(assignment)) {
    check(opdock_grouping_describe(raw(), &group_size_, &stride_));
  }

  // Groups of `group_size` ranks that are `stride` apart, out of `replicas` ranks.
  static ReplicaGrouping by_stride(int32_t replicas, int64_t stride, int64_t group_size) {
    std::vector<int64_t> assignment(replicas > 0 ? replicas : 0);
    check(opdock_grouping_by_stride(replicas, stride, group_size, assignment.data()));
    return ReplicaGrouping(std::move(assignment));
  }

  const std::vector<int64_t>& assignment() const { return assignment_; }
  int64_t group_size() const { return group_size_; }
  // Nothing if no one stride gives the groups.
  std::optional<int64_t> stride() const {
    return stride_ != 0 ? std::optional(stride_) : std::nullopt;
  }

  // Groups the first ranks of all groups, the second ranks of all, and so on.
  ReplicaGrouping transpose() const {
    std::vector<int64_t> transposed(assignment_.size());
    check(opdock_grouping_transpose(raw(), transposed.data()));
    return ReplicaGrouping(std::move(transposed));
  }

  OpdockInts raw() const { return {assignment_.data(), assignment_.size()}; }
  // As the argument `group` of an op.
  operator Value() const { return Span<const int64_t>(assignment_); }

  friend bool operator==(const ReplicaGrouping& a, const ReplicaGrouping& b) {
    return a.assignment_ == b.assignment_;
  }
  friend bool operator!=(const ReplicaGrouping& a, const ReplicaGrouping& b) { return !(a == b); }

 private:
  std::vector<int64_t> assignment_;
  int64_t group_size_ = 0;
  int64_t stride_ = 0;
};

// Joins a runtime's world, and calls the ops "collective.replicated_*" on the default stream. For
// another stream, a given output or work in place, call those ops themselves.
class World {
 public:
  using Group = const ReplicaGrouping&;

  explicit World(const Runtime& runtime, const OpdockWorldOptions* options = nullptr)
      : runtime_(runtime) {
    check(opdock_world_join(runtime.raw(), options));
    check(opdock_world_locate(runtime.raw(), &rank_, &size_));
  }

  int rank() const { return rank_; }
  int size() const { return size_; }
  // ReplicaGrouping::by_stride for this world's ranks.
  ReplicaGrouping grouping(int64_t stride, int64_t group_size) const {
    return ReplicaGrouping::by_stride(size_, stride, group_size);
  }

  void barrier(Group group = {}) const { check(opdock_world_barrier(runtime_.raw(), group.raw())); }

  Tensor all_reduce(const TensorView& t, std::string_view op = "add", Group group = {}) const {
    return all_reduce_({t, op, group}).tensor();
  }
  Tensor reduce_scatter(const TensorView& t, std::string_view op = "add", Group group = {},
                        bool is_replica_sharded = false) const {
    return reduce_scatter_({t, op, group, is_replica_sharded}).tensor();
  }
  Tensor replica_sharded_slice(const TensorView& t, Group group = {}) const {
    return sharded_slice_({t, group}).tensor();
  }
  Tensor slice(const TensorView& t, int axis = 0, Group group = {}, bool keepdim = true) const {
    return slice_({t, axis, group, keepdim}).tensor();
  }
  Tensor all_gather(const TensorView& t, int axis = 0, Group group = {},
                    std::string_view output_shape = "auto") const {
    return all_gather_({t, axis, group, output_shape}).tensor();
  }
  Tensor broadcast(const TensorView& t, int root = 0, Group group = {}) const {
    return broadcast_({t, root, group}).tensor();
  }
  Tensor all_to_all(const TensorView& t, int split_axis = 0, int concat_axis = 0,
                    Group group = {}) const {
    return all_to_all_({t, split_axis, concat_axis, group}).tensor();
  }

 private:
  const Runtime& runtime_;
  int32_t rank_ = 0;
  int32_t size_ = 1;
  Op all_reduce_ = runtime_.op("collective.replicated_all_reduce");
  Op reduce_scatter_ = runtime_.op("collective.replicated_reduce_scatter");
  Op sharded_slice_ = runtime_.op("collective.replica_sharded_slice");
  Op slice_ = runtime_.op("collective.replicated_slice");
  Op all_gather_ = runtime_.op("collective.replicated_all_gather");
  Op broadcast_ = runtime_.op("collective.replicated_broadcast");
  Op all_to_all_ = runtime_.op("collective.replicated_all_to_all");
};

}  // namespace opdock
