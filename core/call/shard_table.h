// What get_shard tells the kernel of a sharded call.
#pragma once

#include <opdock/abi.h>

#include <span>
#include <string_view>

namespace opdock::core {

struct ShardTable {
  struct Entry {
    std::string_view name;  // of an argument or output
    size_t item;
    OpdockShard shard;
  };

  std::span<const Entry> entries;
};

}  // namespace opdock::core
