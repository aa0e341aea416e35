// One thread's share of a row, as rows.h plans it.
#pragma once

#include <cuda_pipeline_primitives.h>

#include <type_traits>

#include "cuda/pack.h"
#include "cuda/reduction/teams.cuh"
#include "cuda/rows/rows.h"

namespace opdock::cuda {

extern __shared__ uint4 dynamic_shared[];

// The columns that make one pack.
struct Piece {
  int64_t column;
  int count;  // less than the pack's width only at the ends of a row
  int slot;   // in shared memory, or -1
};

// Except in first(), a thread touches no columns but its own, in global or in shared memory. So it
// needs no barrier, and an output may be an input.
template <class T, bool IsPlain>
class Row {
 public:
  static constexpr int width = pack_width<T>;
  using Elements = Pack<T, width>;
  using Values = Pack<Wide<T>, width>;

  // A tensor whose row is in shared memory.
  struct Kept {
    const T* row;
    Elements* slots;
  };

  __device__ Row(const Rows& rows, const T* first_input)
      : rows_(rows),
        teams_{rows.teams.lane_bits, rows.teams.team_bits, !IsPlain && rows.teams.is_interleaved},
        index_(teams_.job_of(blockIdx.x, threadIdx.x)),
        start_(teams_.lane_of(threadIdx.x) * width) {
    if (!exists()) return;
    length_ = rows.length;
    if constexpr (IsPlain) {
      offset_ = index_ * rows.length;
    } else {
      const Divider::Result place = rows.step.divide(index_);
      offset_ = place.quotient * rows.length * step() + place.remainder;
      const auto address = reinterpret_cast<uintptr_t>(first_input + offset_);
      if (step() == 1 && length_ > 0) start_ -= address % sizeof(Elements) / sizeof(T);
    }
  }

  __device__ bool exists() const { return index_ < rows_.count; }
  __device__ int64_t index() const { return index_; }
  // True of one thread for each row.
  __device__ bool is_first_lane() const { return exists() && teams_.lane_of(threadIdx.x) == 0; }

  template <class Body>
  __device__ void for_each_piece(const Body& body) const {
    int slot = 0;
#pragma unroll 1
    for (Column start = start_; start < length_; start += teams_.lanes() * width) {
      if constexpr (IsPlain) {
        body(Piece{start, width, slot++});
      } else {
        const int64_t column = start < 0 ? 0 : start;
        const int64_t end = start + width < length_ ? start + width : length_;
        body(Piece{column, static_cast<int>(end - column), slot < rows_.slots ? slot++ : -1});
      }
    }
  }

  // Starts to bring in the input with that number. Call wait() before reading it.
  __device__ Kept keep(int input, const T* tensor) const {
    const Kept kept{tensor + offset_, reinterpret_cast<Elements*>(dynamic_shared) +
                                          input * rows_.slots * blockDim.x + threadIdx.x};
    for_each_piece([&](const Piece& piece) {
      if (!is_kept(piece)) return;
      const T* const first = kept.row + piece.column * step();
      Elements* const slot = kept.slots + piece.slot * blockDim.x;
      if (IsPlain || is_whole_pack<width>(first, step(), piece.count)) {
        __pipeline_memcpy_async(slot, first, sizeof(Elements));
      } else {
        *slot = load<width>(first, step(), piece.count);
      }
    });
    return kept;
  }

  __device__ static void wait() {
    __pipeline_commit();
    __pipeline_wait_prior(0);
  }

  // Past the piece's count, the elements repeat its first.
  __device__ Values read(const Kept& kept, const Piece& piece) const {
    if (is_kept(piece)) return widened(Elements(kept.slots[piece.slot * blockDim.x]));
    return widened(load<width>(kept.row + piece.column * step(), step(), piece.count));
  }

  // The row's first element, or 0 if it has none. No thread may have written over it.
  __device__ Wide<T> first(const Kept& kept) const {
    return length_ > 0 ? static_cast<Wide<T>>(*kept.row) : 0;
  }

  // From a vector that has an element for each column.
  __device__ static Values read(const T* vector, const Piece& piece) {
    if (!IsPlain) return widened(load<width>(vector + piece.column, 1, piece.count));
    return widened(Elements(*reinterpret_cast<const Elements*>(vector + piece.column)));
  }

  __device__ void write(T* tensor, const Piece& piece, const Values& values) const {
    T* const first = tensor + offset_ + piece.column * step();
    if (!IsPlain) return store(converted<T>(values), first, step(), piece.count);
    *reinterpret_cast<Elements*>(first) = converted<T>(values);
  }

  // Combines all elements of the row's terms_of(piece). Every thread of the block must call it.
  template <class Combine, class TermsOf>
  __device__ Wide<T> fold(Wide<T> total, const TermsOf& terms_of) const {
    for_each_piece([&](const Piece& piece) {
      const Values terms = terms_of(piece);
      for (int i = 0; i < width; ++i) {
        if (i < piece.count) total = Combine()(total, terms.at[i]);
      }
    });
    return teams_.is_interleaved ? fold_interleaved_lanes<Combine>(total, teams_)
                                 : fold_adjacent_lanes<Combine>(total, teams_);
  }

  template <class TermsOf>
  __device__ Wide<T> sum(const TermsOf& terms_of) const {
    return fold<Add>(0, terms_of);
  }

 private:
  using Column = std::conditional_t<IsPlain, int, int64_t>;

  __device__ int64_t step() const { return IsPlain ? 1 : rows_.step.divisor(); }
  __device__ static bool is_kept(const Piece& piece) { return IsPlain || piece.slot >= 0; }

  const Rows& rows_;
  Teams teams_;
  int64_t index_;
  int start_;  // of the first piece, which may lie before the row
  int64_t offset_ = 0;
  Column length_ = 0;  // a team past the last row has no columns
};

template <class... Params, class... Args>
void launch_rows(cudaStream_t stream, void (*plain_kernel)(Rows, Params...),
                 void (*general_kernel)(Rows, Params...), const Rows& rows, const Args&... args) {
  const auto kernel = rows.are_plain ? plain_kernel : general_kernel;
  // A kernel gets 48 KiB unless it asks. It always asks for the same, so threads can't disagree.
  if (rows.shared_bytes > 40 << 10) {
    check(cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                               cudaFuncAttributeMaxDynamicSharedMemorySize, rows.most_shared_bytes),
          "asking for shared memory");
  }
  const Grid grid{dim3(rows.teams.blocks_for(rows.count)), dim3(rows.teams.threads()),
                  static_cast<size_t>(rows.shared_bytes)};
  launch(stream, kernel, grid, rows, args...);
}

}  // namespace opdock::cuda
