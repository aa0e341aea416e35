// The collectives as ops. The host has the logic, and a communicator plugin moves the data.

#include "collective/kernels.h"
#include "collective/shapes.h"

namespace opdock::collective {
namespace {

// A kernel's device is that of its context's type, which these kernels otherwise ignore.
template <auto Kernel, int32_t DeviceType, class... Params>
void on_device(DeviceContext<DeviceType>& device, Params... params) {
  Context ctx(device.raw());
  Kernel(ctx, params...);
}

template <auto Kernel, class... Params>
void add_kernels(OpBuilder& op, void (* /*kernel*/)(Context&, Params...)) {
  op.effectful()
      .kernel(Kernel)
      .kernel(&on_device<Kernel, OPDOCK_DEVICE_CUDA, Params...>)
      .kernel(&on_device<Kernel, OPDOCK_DEVICE_OTHER, Params...>);
}

// An op from t to out, and its backward op, which has the same attributes.
template <auto Forward, auto Backward>
OpBuilder define(PluginBuilder& plugin, const char* name, const char* attributes) {
  const std::string backward_name = text(name, "_grad");
  OpBuilder forward = plugin.op(text(name, "(Tensor t, ", attributes, ") -> Tensor(out)").c_str());
  add_kernels<Forward>(forward.backward(backward_name.c_str()).example("t=float32[4, 6]"), Forward);
  OpBuilder backward = plugin.op(
      text(backward_name, "(Tensor t, Tensor out_grad, ", attributes, ") -> Tensor(t_grad)")
          .c_str());
  backward.doc(text("The gradient of ", name, '.').c_str()).set("no_need_buffer", "t");
  add_kernels<Backward>(backward, Backward);
  return forward;
}

void add_ops(PluginBuilder& p) {
  define<all_reduce, all_reduce_grad>(p, "replicated_all_reduce",
                                      R"(str op = "add", int64_t[] group = {})")
      .doc(
          "Reduces t over the group's ranks, and gives each the result. op is add, mean, mul, min, "
          "max, and, or or square_add.")
      .inplace("t -> out")
      .infer(infer_all_reduce);

  define<reduce_scatter, reduce_scatter_grad>(
      p, "replicated_reduce_scatter",
      R"(str op = "add", int64_t[] group = {}, )"
      "bool configure_output_for_replicated_tensor_sharding = false")
      .doc(
          "Reduces the flattened t over the group's ranks, and gives each the next "
          "ceil(size / group size) elements, with zeros past the end. With the flag the result is "
          "replica sharded: replicated_all_gather restores the shape of t.")
      .infer(infer_reduce_scatter);

  define<sharded_slice, sharded_slice_grad>(p, "replica_sharded_slice", "int64_t[] group = {}")
      .doc(
          "This rank's replica sharded slice of the flattened t, cut as replicated_reduce_scatter "
          "cuts it. Nothing is exchanged.")
      .infer(infer_sharded_slice);

  define<slice, slice_grad>(p, "replicated_slice",
                            "int axis = 0, int64_t[] group = {}, bool keepdim = true")
      .doc(
          "This rank's equal part of t along an axis. Without keepdim, the axis is dropped if its "
          "size becomes 1. Nothing is exchanged.")
      .infer(infer_slice);

  define<all_gather, all_gather_grad>(
      p, "replicated_all_gather",
      R"(int axis = 0, int64_t[] group = {}, str output_shape = "auto")")
      .doc(
          "Gives each rank the t of all. output_shape is concat, which joins them along axis; "
          "new_axis, which stacks them there; meta_shape, which restores a replica sharded tensor; "
          "or auto: meta_shape if t is replica sharded, and else concat.")
      .infer(infer_all_gather);

  define<broadcast, broadcast_grad>(p, "replicated_broadcast", "int root = 0, int64_t[] group = {}")
      .doc("Gives each rank the t of the one at position root in its group.")
      .inplace("t -> out")
      .infer(infer_broadcast);

  define<all_to_all, all_to_all_grad>(
      p, "replicated_all_to_all", "int split_axis = 0, int concat_axis = 0, int64_t[] group = {}")
      .doc(
          "Cuts t into an equal piece for each rank along split_axis, and joins the pieces that "
          "this rank gets along concat_axis.")
      .infer(infer_all_to_all);

  define<fan_out, fan_out_grad>(p, "replicated_fan_out", "int64_t[] group = {}")
      .doc(
          "A copy of t, which all ranks hold alike and go on to use in different ways. Its "
          "gradient adds up those of all ranks.")
      .infer(infer_fan_out);
}

}  // namespace
}  // namespace opdock::collective

OPDOCK_PLUGIN(collective, OPDOCK_VERSION, p) { opdock::collective::add_ops(p); }
