// How the vectorised routines in this folder see their outputs.
#pragma once

#include <unistd.h>

#include <cstdint>

namespace opdock::cpu {

// Consecutive elements to write.
template <class T>
struct Sink {
  T* data;
  // Whether to write past the caches, which saves reading each cache line before it is written.
  bool streams = false;

  Sink from(int64_t offset) const { return {data + offset, streams}; }
};

// An output streams if it could not stay in the last cache beside an input of its size anyway.
template <class T>
Sink<T> sink_for(T* data, int64_t count) {
  constexpr int64_t least_bytes = 8 << 20;
  const int64_t bytes = count * static_cast<int64_t>(sizeof(T));
  if (bytes < least_bytes) return {data};
  static const int64_t cache_bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
  return {data, 2 * bytes >= cache_bytes};
}

}  // namespace opdock::cpu
