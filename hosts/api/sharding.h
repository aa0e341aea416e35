// Shardings, between c_api/sharding.h and the core.
#pragma once

#include <opdock/c_api/sharding.h>

#include "core/sharding/sharding.h"

namespace opdock::api {

// Checks it for a tensor of that rank.
core::Sharding read_sharding(const OpdockSharding& given, int rank, const core::Mesh& mesh);
OpdockSharding write_sharding(const core::Sharding& sharding);

}  // namespace opdock::api
