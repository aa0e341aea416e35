#include "collective/kernels.h"

namespace opdock::collective {
namespace {

// A view with an axis of size 1 put in, unless the tensor has the wanted rank already.
class WithAxis {
 public:
  WithAxis(const TensorView& tensor, int axis, int rank) : raw_(tensor.description()) {
    if (tensor.rank() == rank) return;
    for (int i = 0; i < tensor.rank(); ++i) {
      shape_[i < axis ? i : i + 1] = tensor.dim(i);
      strides_[i < axis ? i : i + 1] = tensor.stride(i);
    }
    shape_[axis] = strides_[axis] = 1;
    raw_.rank = rank;
    raw_.shape = shape_.data();
    raw_.strides = strides_.data();
  }
  WithAxis(const WithAxis&) = delete;
  WithAxis& operator=(const WithAxis&) = delete;

  const OpdockTensor* raw() const { return &raw_; }

 private:
  OpdockTensor raw_;
  std::array<int64_t, OPDOCK_MAX_RANK> shape_;
  std::array<int64_t, OPDOCK_MAX_RANK> strides_;
};

void run(Context& ctx, const char* op, Grouping group, OpdockCollective collective) {
  collective.struct_size = sizeof collective;
  collective.op = op;
  collective.grouping = {group.data(), group.size()};
  const OpdockHost* host = ctx.raw()->host;
  detail::check(host, extension(host).run(ctx.raw(), &collective));
}

struct Place {
  int32_t position = 0;
  int32_t group_size = 0;
};

Place locate(Context& ctx, Grouping group) {
  Place place;
  const OpdockHost* host = ctx.raw()->host;
  detail::check(host, extension(host).locate(ctx.raw(), {group.data(), group.size()},
                                             &place.position, &place.group_size));
  return place;
}

void copy(Context& ctx, From from, To to) { ctx.call("cast", {from, from.dtype()}, to); }

// How much of each rank's input is in the result.
double weight(Context& ctx, std::string_view op, Grouping group) {
  if (op != "add" && op != "mean") {
    fail(ErrorCode::unimplemented, "only add and mean have a gradient, and op is ", op);
  }
  return op == "mean" ? 1.0 / locate(ctx, group).group_size : 1.0;
}

}  // namespace

void all_reduce(Context& ctx, From t, std::string_view op, Grouping group, To out) {
  run(ctx, "collective.replicated_all_reduce", group,
      {.kind = OPDOCK_COLLECTIVE_ALL_REDUCE,
       .from = t.raw(),
       .to = out.raw(),
       .reduction = reduction_named(op)});
}

void all_reduce_grad(Context& ctx, From /*t*/, From out_grad, std::string_view op, Grouping group,
                     To t_grad) {
  ctx.call("scale", {out_grad, weight(ctx, op, group)}, t_grad);
}

void fan_out(Context& ctx, From t, Grouping group, To out) {
  locate(ctx, group);
  copy(ctx, t, out);
}

void fan_out_grad(Context& ctx, From /*t*/, From out_grad, Grouping group, To t_grad) {
  run(ctx, "collective.replicated_fan_out_grad", group,
      {.kind = OPDOCK_COLLECTIVE_ALL_REDUCE,
       .from = out_grad.raw(),
       .to = t_grad.raw(),
       .reduction = OPDOCK_REDUCE_SUM});
}

void broadcast(Context& ctx, From t, int root, Grouping group, To out) {
  run(ctx, "collective.replicated_broadcast", group,
      {.kind = OPDOCK_COLLECTIVE_BROADCAST, .from = t.raw(), .to = out.raw(), .root = root});
}

void broadcast_grad(Context& ctx, From /*t*/, From out_grad, int root, Grouping group, To t_grad) {
  if (locate(ctx, group).position == root) return copy(ctx, out_grad, t_grad);
  ctx.call("full", {t_grad.shape(), 0, t_grad.dtype(), t_grad.device()}, t_grad);
}

void reduce_scatter(Context& ctx, From t, std::string_view op, Grouping group, bool /*is_sharded*/,
                    To out) {
  run(ctx, "collective.replicated_reduce_scatter", group,
      {.kind = OPDOCK_COLLECTIVE_REDUCE_SCATTER,
       .from = t.raw(),
       .to = out.raw(),
       .to_axis = OPDOCK_AXIS_FLAT,
       .reduction = reduction_named(op)});
}

void reduce_scatter_grad(Context& ctx, From /*t*/, From out_grad, std::string_view op,
                         Grouping group, bool /*is_sharded*/, To t_grad) {
  const double factor = weight(ctx, op, group);
  const OpdockTensor* part =
      factor == 1 ? out_grad.raw() : ctx.call<void>("scale", {out_grad, factor}).raw();
  run(ctx, "collective.replicated_reduce_scatter_grad", group,
      {.kind = OPDOCK_COLLECTIVE_ALL_GATHER,
       .from = part,
       .to = t_grad.raw(),
       .from_axis = OPDOCK_AXIS_FLAT});
}

void sharded_slice(Context& ctx, From t, Grouping group, To out) {
  run(ctx, "collective.replica_sharded_slice", group,
      {.kind = OPDOCK_COLLECTIVE_SLICE,
       .from = t.raw(),
       .to = out.raw(),
       .to_axis = OPDOCK_AXIS_FLAT});
}

void sharded_slice_grad(Context& ctx, From /*t*/, From out_grad, Grouping group, To t_grad) {
  run(ctx, "collective.replica_sharded_slice_grad", group,
      {.kind = OPDOCK_COLLECTIVE_ALL_GATHER,
       .from = out_grad.raw(),
       .to = t_grad.raw(),
       .from_axis = OPDOCK_AXIS_FLAT});
}

void slice(Context& ctx, From t, int axis, Grouping group, bool /*keepdim*/, To out) {
  axis = normalize_axis(axis, t.rank());
  const WithAxis part(out, axis, t.rank());
  run(ctx, "collective.replicated_slice", group,
      {.kind = OPDOCK_COLLECTIVE_SLICE, .from = t.raw(), .to = part.raw(), .to_axis = axis});
}

void slice_grad(Context& ctx, From t, From out_grad, int axis, Grouping group, bool /*keepdim*/,
                To t_grad) {
  axis = normalize_axis(axis, t.rank());
  const WithAxis part(out_grad, axis, t.rank());
  run(ctx, "collective.replicated_slice_grad", group,
      {.kind = OPDOCK_COLLECTIVE_ALL_GATHER,
       .from = part.raw(),
       .to = t_grad.raw(),
       .from_axis = axis});
}

void all_gather(Context& ctx, From t, int axis, Grouping group, std::string_view output_shape,
                To out) {
  const OpdockReplicaSharding* sharding = t.raw()->replica_sharding;
  const auto [along, adds_axis] = Gathering(output_shape, sharding, axis, t.rank());
  const WithAxis part(t, along, t.rank() + (adds_axis ? 1 : 0));
  run(ctx, "collective.replicated_all_gather", Gathering::grouping(group, output_shape, sharding),
      {.kind = OPDOCK_COLLECTIVE_ALL_GATHER,
       .from = part.raw(),
       .to = out.raw(),
       .from_axis = along});
}

void all_gather_grad(Context& ctx, From t, From out_grad, int axis, Grouping group,
                     std::string_view output_shape, To t_grad) {
  const OpdockReplicaSharding* sharding = t.raw()->replica_sharding;
  const auto [along, adds_axis] = Gathering(output_shape, sharding, axis, t.rank());
  const WithAxis part(t_grad, along, t.rank() + (adds_axis ? 1 : 0));
  run(ctx, "collective.replicated_all_gather_grad",
      Gathering::grouping(group, output_shape, sharding),
      {.kind = OPDOCK_COLLECTIVE_SLICE,
       .from = out_grad.raw(),
       .to = part.raw(),
       .to_axis = along});
}

void all_to_all(Context& ctx, From t, int split_axis, int concat_axis, Grouping group, To out) {
  run(ctx, "collective.replicated_all_to_all", group,
      {.kind = OPDOCK_COLLECTIVE_ALL_TO_ALL,
       .from = t.raw(),
       .to = out.raw(),
       .from_axis = normalize_axis(concat_axis, t.rank()),
       .to_axis = normalize_axis(split_axis, t.rank())});
}

void all_to_all_grad(Context& ctx, From t, From out_grad, int split_axis, int concat_axis,
                     Grouping group, To t_grad) {
  run(ctx, "collective.replicated_all_to_all_grad", group,
      {.kind = OPDOCK_COLLECTIVE_ALL_TO_ALL,
       .from = out_grad.raw(),
       .to = t_grad.raw(),
       .from_axis = normalize_axis(split_axis, t.rank()),
       .to_axis = normalize_axis(concat_axis, t.rank())});
}

}  // namespace opdock::collective
