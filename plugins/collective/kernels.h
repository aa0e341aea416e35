// The ops' kernels. They only describe the exchange to the host, so each serves any device and
// dtype.
//
// A value that all ranks of a group hold alike counts as one, and each rank has its whole gradient.
#pragma once

#include "collective/attributes.h"

namespace opdock::collective {

using From = StridedIn<void>;
using To = StridedOut<void>;

void all_reduce(Context& ctx, From t, std::string_view op, Grouping group, To out);
void all_reduce_grad(Context& ctx, From t, From out_grad, std::string_view op, Grouping group,
                     To t_grad);
void fan_out(Context& ctx, From t, Grouping group, To out);
void fan_out_grad(Context& ctx, From t, From out_grad, Grouping group, To t_grad);
void broadcast(Context& ctx, From t, int root, Grouping group, To out);
void broadcast_grad(Context& ctx, From t, From out_grad, int root, Grouping group, To t_grad);
void reduce_scatter(Context& ctx, From t, std::string_view op, Grouping group, bool is_sharded,
                    To out);
void reduce_scatter_grad(Context& ctx, From t, From out_grad, std::string_view op, Grouping group,
                         bool is_sharded, To t_grad);
void sharded_slice(Context& ctx, From t, Grouping group, To out);
void sharded_slice_grad(Context& ctx, From t, From out_grad, Grouping group, To t_grad);
void slice(Context& ctx, From t, int axis, Grouping group, bool keepdim, To out);
void slice_grad(Context& ctx, From t, From out_grad, int axis, Grouping group, bool keepdim,
                To t_grad);
void all_gather(Context& ctx, From t, int axis, Grouping group, std::string_view output_shape,
                To out);
void all_gather_grad(Context& ctx, From t, From out_grad, int axis, Grouping group,
                     std::string_view output_shape, To t_grad);
void all_to_all(Context& ctx, From t, int split_axis, int concat_axis, Grouping group, To out);
void all_to_all_grad(Context& ctx, From t, From out_grad, int split_axis, int concat_axis,
                     Grouping group, To t_grad);

}  // namespace opdock::collective
