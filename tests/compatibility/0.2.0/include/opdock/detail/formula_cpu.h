// Runs a formula's pass over tensors on the CPU, a block at a time. A block that is not row-major
// float or double in memory goes through a buffer, so the formula is compiled only for plain loops.
#pragma once

#include <opdock/context.h>
#include <opdock/detail/formula_operands.h>
#include <opdock/vectorized.h>

namespace opdock::detail {

inline constexpr int64_t formula_block = 1024;
// Blocks are padded to whole vectors, so that an element's result does not depend on its place.
inline constexpr int64_t formula_lanes = 64;

// ---- The 16-bit floats, without the branches that Float16 and BFloat16 have.

OPDOCK_INLINE float widened(BFloat16 x) { return same_bits<float>(uint32_t{x.bits} << 16); }

OPDOCK_INLINE float widened(Float16 x) {
  const uint32_t rest = x.bits & 0x7fffU;
  const float subnormal = static_cast<float>(static_cast<int32_t>(rest)) * 0x1p-24F;
  const uint32_t moved = (rest << 13) + (rest >= 0x7c00 ? 224U << 23 : 112U << 23);
  const float size = choose(rest < 0x400, subnormal, same_bits<float>(moved));
  return same_bits<float>(bits_of(size) | (x.bits & 0x8000U) << 16);
}

OPDOCK_INLINE void narrow(float x, BFloat16& to) {
  const uint32_t bits = bits_of(choose(is_nan(x), NAN, x));
  to.bits = static_cast<uint16_t>(shift_rounded(bits, 16));
}

// Beside 0.5, the last bit of a float is worth that of a subnormal float16.
OPDOCK_INLINE void narrow(float x, Float16& to) {
  const float size = choose(magnitude(x) > 65536, 65536.0F, magnitude(x));
  const uint32_t subnormal = bits_of(size + 0.5F) - bits_of(0.5F);
  const uint32_t normal = shift_rounded(bits_of(size) - (112U << 23), 13);
  const float finite =
      choose(size < 0x1p-14F, same_bits<float>(subnormal), same_bits<float>(normal));
  const uint32_t rest = bits_of(choose(is_nan(x), same_bits<float>(0x7e00U), finite));
  to.bits = static_cast<uint16_t>(rest | (bits_of(x) >> 16 & 0x8000U));
}

template <class Stored>
void widen_run(const Stored* from, Wide<Stored>* to, int64_t count) {
  if constexpr (is_half<Stored>) {
    vectorized([=] {
      OPDOCK_INDEPENDENT
      for (int64_t i = 0; i < count; ++i) to[i] = widened(from[i]);
    });
  } else {
    __builtin_memcpy(to, from, count * sizeof *to);
  }
}

template <class Stored>
void narrow_run(const Wide<Stored>* from, Stored* to, int64_t count) {
  if constexpr (is_half<Stored>) {
    vectorized([=] {
      OPDOCK_INDEPENDENT
      for (int64_t i = 0; i < count; ++i) narrow(from[i], to[i]);
    });
  } else {
    __builtin_memcpy(to, from, count * sizeof *to);
  }
}

// ---- Blocks

template <class T>
struct Block {
  const T* inputs[2 * most_formula_parameters + 1];
  T* outputs[most_formula_parameters + 1];
  const FormulaAttribute* attributes;
  int64_t count;    // a multiple of formula_lanes
  uint8_t* unread;  // a byte for each element
};

// A run that goes through a buffer is followed by a spell of computing, in which the next can load.
template <int ForWriting, class Stored>
void prefetch_after(const Stored* run, int64_t count) {
  const auto next = reinterpret_cast<uintptr_t>(run + count);
  for (uintptr_t at = next; at < next + count * sizeof(Stored); at += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(at), ForWriting);  // NOLINT(*-int-to-ptr)
  }
}

// The elements from `first` on, in `buffer` unless they can be read where they lie.
template <class Stored>
const Wide<Stored>* read_block(const Stored* data, const JoinedAxes<OPDOCK_MAX_RANK>& axes,
                               int64_t first, int64_t count, Wide<Stored>* buffer) {
  const int64_t length = axes.sizes[0];
  const int64_t stride = axes.strides[0];
  int64_t column = first % length;
  if constexpr (!is_half<Stored>) {
    if (stride == 1 && column + count <= length && count % formula_lanes == 0) {
      return data + axes.offset_of(first);
    }
  }
  for (int64_t done = 0; done < count; column = 0) {
    const int64_t size = length - column < count - done ? length - column : count - done;
    const Stored* from = data + axes.offset_of(first + done);
    if (stride == 1 && size >= 8) {
      widen_run(from, buffer + done, size);
      prefetch_after<0>(from, size);
    } else if (stride == 0) {
      const Wide<Stored> value = *from;
      for (int64_t i = 0; i < size; ++i) buffer[done + i] = value;
    } else {
      for (int64_t i = 0; i < size; ++i) buffer[done + i] = from[i * stride];
    }
    done += size;
  }
  for (int64_t i = count; i % formula_lanes != 0; ++i) buffer[i] = buffer[0];
  return buffer;
}

template <class Stored>
void run_blocks(const Context& ctx, const FormulaCall& call, int inputs, int outputs,
                void (*run_block)(const Block<Wide<Stored>>&)) {
  using T = Wide<Stored>;
  auto* const axes = ctx.scratch<JoinedAxes<OPDOCK_MAX_RANK>>(inputs);
  for (int k = 0; k < inputs; ++k) {
    if (call.inputs[k].tensor != nullptr)
      new (axes + k) JoinedAxes<OPDOCK_MAX_RANK>(*call.inputs[k].tensor);
  }
  T* const all_buffers = ctx.scratch<T>(ctx.thread_count() * (inputs + outputs) * formula_block);
  const auto run_piece = [&](int64_t begin, int64_t end, int worker) {
    T* const buffers = all_buffers + worker * (inputs + outputs) * formula_block;
    alignas(64) uint8_t unread[formula_block];
    Block<T> block;
    block.unread = unread;
    block.attributes = call.attributes;
    for (int64_t index = begin; index < end; ++index) {
      const int64_t first = index * formula_block;
      const int64_t count = call.count - first < formula_block ? call.count - first : formula_block;
      block.count = (count + formula_lanes - 1) / formula_lanes * formula_lanes;
      for (int k = 0; k < inputs; ++k) {
        T* const buffer = buffers + k * formula_block;
        const OpdockTensor* tensor = call.inputs[k].tensor;
        // What is the same for all elements is written once.
        if (index > begin && (tensor == nullptr || (axes[k].rank == 1 && axes[k].strides[0] == 0)))
          continue;
        if (tensor != nullptr) {
          block.inputs[k] =
              read_block(static_cast<const Stored*>(tensor->data), axes[k], first, count, buffer);
        } else {
          for (int64_t i = 0; i < block.count; ++i)
            buffer[i] = static_cast<T>(call.inputs[k].number);
          block.inputs[k] = buffer;
        }
      }
      const bool writes_in_place = !is_half<Stored> && count == block.count;
      for (int k = 0; k < outputs; ++k) {
        const OpdockTensor* tensor = call.outputs[k];
        block.outputs[k] = writes_in_place && tensor != nullptr
                               ? static_cast<T*>(tensor->data) + first
                               : buffers + (inputs + k) * formula_block;
      }
      run_block(block);
      for (int k = 0; k < outputs && !writes_in_place; ++k) {
        if (call.outputs[k] == nullptr) continue;
        Stored* const to = static_cast<Stored*>(call.outputs[k]->data) + first;
        narrow_run(block.outputs[k], to, count);
        prefetch_after<1>(to, count);
      }
    }
  };
  ctx.parallel_for((call.count + formula_block - 1) / formula_block, run_piece);
}

template <class T>
struct BlockElement {
  OPDOCK_INLINE T read(int k) const { return block.inputs[k][index]; }
  OPDOCK_INLINE void write(int k, T value) const { block.outputs[k][index] = value; }

  const Block<T>& block;
  int64_t index;
};

// A formula has no state, so any memory will do for it.
template <class Formula>
OPDOCK_INLINE const Formula& stateless(const void* anywhere) {
  return *static_cast<const Formula*>(anywhere);
}

template <class Formula, int Order, class T>
struct BlockLoop {
  inline __attribute__((always_inline)) void operator()() const {
    // The compiler then knows that no elements are left over.
    const int64_t count = block.count & -formula_lanes;
    OPDOCK_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) {
      // To fill a vector with bytes, GCC interleaves four vectors of floats, which hides latency.
      block.unread[i] = static_cast<uint8_t>(i);
      Pass<Formula, Order>::template run<T>(stateless<Formula>(this), BlockElement<T>{block, i},
                                            attributes);
    }
  }

  Block<T> block;
  FormulaAttribute attributes[most_formula_parameters];
};

// Second derivatives are seldom needed, and are compiled only once to keep the build short.
template <class Formula, int Order, class T>
void run_block(const Block<T>& block) {
  BlockLoop<Formula, Order, T> loop{block, {}};
  __builtin_memcpy(loop.attributes, block.attributes, sizeof loop.attributes);
  if constexpr (Order == 2) {
    loop();
  } else {
    vectorized(loop);
  }
}

template <class Formula, int Order>
void run_on_cpu(OpdockContext* context, const FormulaCall& call) {
  using Own = Pass<Formula, Order>;
  FloatTypes::visit(call.dtype(), [&](auto stored) {
    using Stored = decltype(stored);
    run_blocks<Stored>(Context(context), call, Own::inputs, Own::outputs,
                       run_block<Formula, Order, Wide<Stored>>);
  });
}

}  // namespace opdock::detail
