// The ops' infer functions.
#pragma once

#include "collective/attributes.h"

namespace opdock::collective {

void infer_all_reduce(InferContext& ctx, Meta t, std::string_view op, Grouping group, MetaOut out);
void infer_fan_out(InferContext& ctx, Meta t, Grouping group, MetaOut out);
void infer_broadcast(InferContext& ctx, Meta t, int64_t root, Grouping group, MetaOut out);
void infer_reduce_scatter(InferContext& ctx, Meta t, std::string_view op, Grouping group,
                          bool is_sharded, MetaOut out);
void infer_sharded_slice(InferContext& ctx, Meta t, Grouping group, MetaOut out);
void infer_slice(InferContext& ctx, Meta t, int64_t axis, Grouping group, bool keepdim,
                 MetaOut out);
void infer_all_gather(InferContext& ctx, Meta t, int64_t axis, Grouping group,
                      std::string_view output_shape, MetaOut out);
void infer_all_to_all(InferContext& ctx, Meta t, int64_t split_axis, int64_t concat_axis,
                      Grouping group, MetaOut out);

}  // namespace opdock::collective
