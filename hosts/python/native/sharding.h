// The rules of calls, for opdock.sharding.
#pragma once

#include <opdock/c_api/sharding.h>

#include "hosts/python/native/attributes.h"
#include "hosts/python/native/op_handle.h"

namespace opdock::python {

inline OpdockInts to_raw_ints(nb::handle object, Arena& arena) {
  const Span<const int64_t> numbers = to_ints(object, arena);
  return {numbers.data(), numbers.size()};
}

// In Python a sharding is a pair of sequences: dims_mapping, and an OPDOCK_PARTIAL_* for each mesh
// dim.
OpdockSharding to_sharding(nb::handle pair);
nb::tuple from_sharding(const OpdockSharding& sharding, size_t rank, size_t mesh_rank);

void define_sharding(nb::module_& module, nb::class_<OpHandle>& op);

}  // namespace opdock::python
