// Packs on their way from memory into sums.
#pragma once

#include <opdock/dtype.h>

#include <type_traits>

#include "cuda/pack.h"

namespace opdock::cuda {

// A pack that may still be in flight. It is held as words, because a thread waits as soon as it
// takes those apart, and should first start all the loads that it can.
template <class T>
class Fetched {
 public:
  static constexpr int width = pack_width<T>;

  Fetched() = default;

  // Consecutive elements at any address, of which `left` exist.
  __device__ Fetched(const T* first, int64_t left) {
    if (is_whole_pack<width>(first, 1, left)) {
      words_ = *reinterpret_cast<const Words*>(first);
    } else {
      Pack<T, width> pack;
      for (int i = 0; i < width; ++i) pack.at[i] = first[i < left ? i : 0];
      words_ = detail::bit_cast<Words>(pack);
    }
  }

  __device__ Pack<T, width> elements() const { return detail::bit_cast<Pack<T, width>>(words_); }

 private:
  using Words = std::conditional_t<is_half<T>, Pack<uint32_t, 4>, Pack<T, width>>;
  Words words_;
};

template <class To, class From, int Width>
__device__ Pack<To, Width> converted(const Pack<From, Width>& pack) {
  Pack<To, Width> result;
  for (int i = 0; i < Width; ++i) result.at[i] = pack.at[i];
  return result;
}

template <class T, int Width>
__device__ Pack<Wide<T>, Width> widened(const Pack<T, Width>& pack) {
  return converted<Wide<T>>(pack);
}

struct Add {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Multiply {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a * b;
  }
};

// Combines packs element by element.
template <class Combine>
struct EachOf {
  template <class T, int Width>
  __device__ Pack<T, Width> operator()(Pack<T, Width> a, const Pack<T, Width>& b) const {
    for (int i = 0; i < Width; ++i) a.at[i] = Combine()(a.at[i], b.at[i]);
    return a;
  }
};

}  // namespace opdock::cuda
