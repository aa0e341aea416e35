// What the ops' attributes mean, for their infer functions and kernels alike.
#pragma once

#include <opdock/ext/collectives.h>
#include <opdock/plugin.h>

#include <algorithm>
#include <array>

namespace opdock::collective {

using Grouping = Span<const int64_t>;

inline Span<const int64_t> numbers(OpdockInts ints) { return {ints.data, ints.size}; }

inline const OpdockCollectivesExtension& extension(const OpdockHost* host) {
  const void* table = host->find_extension(OPDOCK_EXTENSION_COLLECTIVES);
  if (table == nullptr) fail(ErrorCode::unimplemented, "this host has no collectives");
  return *static_cast<const OpdockCollectivesExtension*>(table);
}

inline int32_t reduction_named(std::string_view op) {
  // In the order of OPDOCK_REDUCE_*.
  constexpr std::array<std::string_view, 8> names{"add", "mean", "mul", "min",
                                                  "max", "and",  "or",  "square_add"};
  const auto* found = std::ranges::find(names, op);
  require(found != names.end(), "op is \"", op,
          "\", but must be add, mean, mul, min, max, and, or or square_add");
  return static_cast<int32_t>(found - names.begin());
}

// How replicated_all_gather puts the ranks' tensors together.
struct Gathering {
  Gathering(std::string_view output_shape, const OpdockReplicaSharding* sharding, int64_t axis,
            int rank) {
    require(output_shape == "auto" || output_shape == "new_axis" || output_shape == "concat" ||
                output_shape == "meta_shape",
            "output_shape is \"", output_shape,
            "\", but must be new_axis, concat, meta_shape or auto");
    require(output_shape != "meta_shape" || sharding != nullptr,
            "output_shape is meta_shape, but t is not replica sharded");
    if (restores(output_shape, sharding)) return;
    adds_axis = output_shape == "new_axis" || rank == 0;
    along = normalize_axis(axis, rank + (adds_axis ? 1 : 0));
  }

  static bool restores(std::string_view output_shape, const OpdockReplicaSharding* sharding) {
    return sharding != nullptr && (output_shape == "auto" || output_shape == "meta_shape");
  }

  // A replica sharded tensor knows its groups.
  static Grouping grouping(Grouping given, std::string_view output_shape,
                           const OpdockReplicaSharding* sharding) {
    return given.empty() && restores(output_shape, sharding) ? numbers(sharding->assignment)
                                                             : given;
  }

  int along = OPDOCK_AXIS_FLAT;  // an axis of the output
  bool adds_axis = false;
};

}  // namespace opdock::collective
