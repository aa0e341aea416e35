// Random numbers that depend only on a seed and on an element's place.
//
// An op that takes its seed as a tensor is a pure function. So an engine may compile it, run it
// again for a checkpoint, or shard it, and its backward op draws the very same numbers:
//
//   const opdock::Philox random(seed[0]);
//   const opdock::GlobalIndex place(ctx, "out", out);
//   out[i] = random.uniform(place(i)) < p ? 0 : x[i] / (1 - p);
#pragma once

#include <opdock/context.h>
#include <opdock/math.h>

namespace opdock {

// Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
// It has no state, so any thread may draw any number. It is not for cryptography.
class Philox {
 public:
  struct Words {
    uint32_t items[4];
  };

  // Each `stream` of one seed is a sequence of its own.
  OPDOCK_INLINE explicit Philox(uint64_t seed, uint64_t stream = 0)
      : seed_(seed), stream_(stream) {}

  // 128 random bits.
  OPDOCK_INLINE Words words(uint64_t index) const {
    return rounds<10>({{low(index), high(index), low(stream_), high(stream_)}}, low(seed_),
                      high(seed_));
  }

  // A multiple of 2^-24, from 0 up to but not including 1.
  OPDOCK_INLINE float uniform(uint64_t index) const { return to_unit(words(index).items[0]); }

  // With mean 0 and variance 1, by the Box-Muller transform. No result is beyond 5.8.
  OPDOCK_INLINE float normal(uint64_t index) const {
    const Words drawn = words(index);
    const float radius = math::sqrt(-2 * math::log(1 - to_unit(drawn.items[0])));
    return radius * detail::sine_of_turns(to_unit(drawn.items[1]));
  }

 private:
  static OPDOCK_INLINE uint32_t low(uint64_t value) { return static_cast<uint32_t>(value); }
  static OPDOCK_INLINE uint32_t high(uint64_t value) { return static_cast<uint32_t>(value >> 32); }
  static OPDOCK_INLINE float to_unit(uint32_t word) {
    return static_cast<float>(static_cast<int32_t>(word >> 8)) * 0x1p-24F;
  }

  template <int Count>
  static OPDOCK_INLINE Words rounds(Words x, uint32_t first_key, uint32_t second_key) {
    if constexpr (Count == 0) {
      return x;
    } else {
      const uint64_t a = uint64_t{0xD2511F53} * x.items[0];
      const uint64_t b = uint64_t{0xCD9E8D57} * x.items[2];
      return rounds<Count - 1>(
          {{high(b) ^ x.items[1] ^ first_key, low(b), high(a) ^ x.items[3] ^ second_key, low(a)}},
          first_key + 0x9E3779B9, second_key + 0xBB67AE85);
    }
  }

  uint64_t seed_;
  uint64_t stream_;
};

// Turns an element's place in a tensor, in row-major order, into its place in the whole tensor of
// a sharded call. In any other call the two are the same.
class GlobalIndex {
 public:
  // `name` is the tensor's in the schema.
  template <int32_t DeviceType>
  GlobalIndex(const DeviceContext<DeviceType>& ctx, const char* name, const TensorView& tensor) {
    const std::optional<Shard> shard = ctx.shard(name);
    uint64_t stride = 1;
    for (int axis = shard ? tensor.rank() - 1 : -1; axis >= 0; --axis) {
      sizes_[rank_] = tensor.dim(axis);
      strides_[rank_++] = stride;
      first_ += shard->offset[axis] * stride;
      stride *= shard->global_shape[axis];
    }
  }

  OPDOCK_INLINE uint64_t operator()(int64_t index) const {
    if (rank_ == 0) return index;
    uint64_t place = first_;
    for (int axis = 0; axis < rank_; index /= sizes_[axis++])
      place += index % sizes_[axis] * strides_[axis];
    return place;
  }

 private:
  int rank_ = 0;
  uint64_t first_ = 0;
  int64_t sizes_[OPDOCK_MAX_RANK] = {};  // the innermost first
  uint64_t strides_[OPDOCK_MAX_RANK] = {};
};

}  // namespace opdock
