#include "collective/shapes.h"

namespace opdock::collective {
namespace {

// Whether it is the op or its gradient that reaches other ranks.
enum class Reach : int32_t {
  forward = OPDOCK_EXCHANGES_FORWARD,
  gradient = OPDOCK_EXCHANGES_BACKWARD,
  both = forward | gradient,
};

// An op's input, with what the host knows of it as one of many ranks.
class Input {
 public:
  Input(const InferContext& ctx, const Meta& t)
      : t_(t), context_(ctx.raw()), host_(extension(context_->host)) {}

  // Comes before any check, so that the other ranks hear of a refusal. Gives the group's size.
  int64_t enter(Grouping group, Reach reach) {
    grouping_ = {group.data(), group.size()};
    int64_t size = 0;
    check(host_.resolve_grouping(context_, &grouping_, static_cast<int32_t>(reach), &size));
    require(t_.kind() == Kind::dense, "t must be dense, not selected rows");
    return size;
  }

  const OpdockReplicaSharding* sharding() const { return host_.get_replica_sharding(t_.raw()); }

  void copy_to(MetaOut out) const {
    out.set_shape_of(t_);
    out.set_layout(t_.layout());
    out.share_lod(t_);
    check(host_.set_replica_sharding(context_, out.raw(), sharding()));
  }

  void flatten_and_cut(int64_t group_size, bool is_sharded, MetaOut out) const {
    out.set_shape({(t_.numel() + (group_size - 1)) / group_size});
    const Span<const int64_t> shape(t_.raw()->dims, t_.rank());
    // Only a tensor can hold the mark, and its sizes are all numbers.
    if (!is_sharded || std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) return;
    const OpdockReplicaSharding mark{{shape.data(), shape.size()}, grouping_};
    check(host_.set_replica_sharding(context_, out.raw(), &mark));
  }

  void restore_shape(int64_t group_size, MetaOut out) const {
    const auto& [meta_shape, assignment] = *sharding();
    require(numbers(grouping_) == numbers(assignment), "t is replica sharded over the groups ",
            numbers(assignment), ", but group is ", numbers(grouping_));
    out.set_rank(static_cast<int64_t>(meta_shape.size));
    for (int axis = 0; axis < out.rank(); ++axis) out.set_dim(axis, meta_shape.data[axis]);
    require(t_.rank() == 1 && may_equal(t_.dim(0), (out.numel() + (group_size - 1)) / group_size),
            "t (shape ", t_, ") is not one of ", group_size, " slices of shape ", out);
  }

 private:
  void check(OpdockError* error) const { detail::check(context_->host, error); }

  Meta t_;
  OpdockInferContext* context_;
  const OpdockCollectivesExtension& host_;
  OpdockInts grouping_{};
};

Dim even_part(const Meta& t, int64_t axis, int64_t group_size) {
  require(may_equal(t.dim(axis) % group_size, 0), "axis ", axis, " of t (shape ", t,
          ") does not divide evenly over ", group_size, " ranks");
  return t.dim(axis) / group_size;
}

}  // namespace

void infer_all_reduce(InferContext& ctx, Meta t, std::string_view op, Grouping group, MetaOut out) {
  Input input(ctx, t);
  input.enter(group, Reach::forward);
  reduction_named(op);
  input.copy_to(out);
}

void infer_fan_out(InferContext& ctx, Meta t, Grouping group, MetaOut out) {
  Input input(ctx, t);
  input.enter(group, Reach::gradient);
  input.copy_to(out);
}

void infer_broadcast(InferContext& ctx, Meta t, int64_t root, Grouping group, MetaOut out) {
  Input input(ctx, t);
  const int64_t size = input.enter(group, Reach::forward);
  require(root >= 0 && root < size, "root ", root, " is out of range for a group of ", size);
  input.copy_to(out);
}

void infer_reduce_scatter(InferContext& ctx, Meta t, std::string_view op, Grouping group,
                          bool is_sharded, MetaOut out) {
  Input input(ctx, t);
  const int64_t size = input.enter(group, Reach::both);
  reduction_named(op);
  input.flatten_and_cut(size, is_sharded, out);
}

void infer_sharded_slice(InferContext& ctx, Meta t, Grouping group, MetaOut out) {
  Input input(ctx, t);
  input.flatten_and_cut(input.enter(group, Reach::gradient), true, out);
}

void infer_slice(InferContext& ctx, Meta t, int64_t axis, Grouping group, bool keepdim,
                 MetaOut out) {
  Input input(ctx, t);
  const Dim part = even_part(t, axis, input.enter(group, Reach::gradient));
  if (keepdim || part.number() != 1) {
    out.set_shape_of(t);
    out.set_dim(axis, part);
    return;
  }
  const int dropped = normalize_axis(axis, t.rank());
  out.set_rank(t.rank() - 1);
  for (int i = 0; i < out.rank(); ++i) out.set_dim(i, t.dim(i < dropped ? i : i + 1));
}

void infer_all_gather(InferContext& ctx, Meta t, int64_t axis, Grouping group,
                      std::string_view output_shape, MetaOut out) {
  Input input(ctx, t);
  const int64_t size =
      input.enter(Gathering::grouping(group, output_shape, input.sharding()), Reach::forward);
  const auto [along, adds_axis] = Gathering(output_shape, input.sharding(), axis, t.rank());
  if (along == OPDOCK_AXIS_FLAT) return input.restore_shape(size, out);
  if (!adds_axis) {
    out.set_shape_of(t);
    out.set_dim(along, t.dim(along) * size);
    return;
  }
  out.set_rank(t.rank() + 1);
  for (int i = 0; i < t.rank(); ++i) out.set_dim(i < along ? i : i + 1, t.dim(i));
  out.set_dim(along, size);
}

void infer_all_to_all(InferContext& ctx, Meta t, int64_t split_axis, int64_t concat_axis,
                      Grouping group, MetaOut out) {
  Input input(ctx, t);
  const int64_t size = input.enter(group, Reach::both);
  out.set_shape_of(t);
  out.set_dim(split_axis, even_part(t, split_axis, size));
  out.set_dim(concat_axis, out.dim(concat_axis) * size);
}

}  // namespace opdock::collective
