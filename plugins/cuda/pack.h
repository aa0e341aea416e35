// Elements that a thread moves with one instruction, wherever their addresses allow it.
#pragma once

#include <opdock/float16.h>

#include <algorithm>
#include <cstdint>

namespace opdock::cuda {

constexpr size_t widest_access = 16;  // bytes

// How many elements go in a pack, if the largest of them decides.
template <class... Ts>
constexpr int pack_width = static_cast<int>(widest_access / std::max({sizeof(Ts)...}));

template <class T, int Width>
struct alignas(std::min(sizeof(T) * Width, widest_access)) Pack {
  T at[Width];
};

// Each thread decides for itself, so no plan can be wrong about alignment or about a tail.
template <int Width, class T>
OPDOCK_HOST_DEVICE bool is_whole_pack(const T* first, int64_t step, int64_t left) {
  return step == 1 && left >= Width &&
         reinterpret_cast<uintptr_t>(first) % alignof(Pack<T, Width>) == 0;
}

// The elements from `first` on, `step` apart, of which `left` exist: at least one. Past those it
// repeats the first, so that whatever is computed from them is harmless.
template <int Width, class T>
OPDOCK_HOST_DEVICE Pack<T, Width> load(const T* first, int64_t step, int64_t left) {
  if (is_whole_pack<Width>(first, step, left)) {
    return *reinterpret_cast<const Pack<T, Width>*>(first);
  }
  Pack<T, Width> pack;
  for (int i = 0; i < Width; ++i) pack.at[i] = first[i < left ? i * step : 0];
  return pack;
}

template <int Width, class T>
OPDOCK_HOST_DEVICE void store(const Pack<T, Width>& pack, T* first, int64_t step, int64_t left) {
  if (is_whole_pack<Width>(first, step, left)) {
    *reinterpret_cast<Pack<T, Width>*>(first) = pack;
    return;
  }
  for (int i = 0; i < Width; ++i) {
    if (i < left) first[i * step] = pack.at[i];
  }
}

}  // namespace opdock::cuda
