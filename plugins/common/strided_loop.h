// Walks several strided tensors of one shape together, a run of the innermost axis at a time.
//
//   const StridedLoop loop = loop_over(out, x);
//   const auto [out_step, x_step] = loop.inner().strides;
//   parallel_runs(ctx, loop, [&](const StridedLoop<2>::Offsets& at, int64_t count) {
//     for (int64_t i = 0; i < count; ++i) {
//       out.data()[at[0] + i * out_step] = -x.data()[at[1] + i * x_step];
//     }
//   });
#pragma once

#include <opdock/context.h>
#include <opdock/span.h>
#include <opdock/tensor_view.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

namespace opdock {

// The positions of a shape in row-major order, each with an offset into every one of N tensors.
// Axes of size 1 are dropped, and neighbours that every tensor crosses in even steps are merged, so
// contiguous tensors make a single run. Offsets and strides count elements. Nothing is allocated.
template <size_t N>
class StridedLoop {
 public:
  using Offsets = std::array<int64_t, N>;
  struct Axis {
    int64_t size;
    Offsets strides;
  };

  // One position, to which add_axis adds.
  StridedLoop() { axes_[0] = {1, {}}; }

  StridedLoop(Span<const int64_t> shape, const std::array<Span<const int64_t>, N>& strides)
      : StridedLoop() {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Offsets steps;
      for (size_t k = 0; k < N; ++k) steps[k] = strides[k][axis];
      add_axis(shape[axis], steps);
    }
  }

  // Adds an axis inside all that are there.
  void add_axis(int64_t size, const Offsets& strides) {
    if (size == 1 || size_ == 0) return;
    Axis& last = axes_[rank_ - 1];
    if (last.size == 1 || continues(last, size, strides)) {
      last = {last.size * size, strides};
    } else {
      axes_[rank_++] = {size, strides};
    }
    size_ *= size;
  }

  // The same positions, in the order in which tensor `k` lies in memory.
  StridedLoop in_memory_order(size_t k) const {
    std::array<bool, capacity> taken{};
    StridedLoop sorted;
    for (int placed = 0; placed < rank_; ++placed) {
      int widest = -1;
      for (int i = 0; i < rank_; ++i) {
        if (taken[i]) continue;
        if (widest < 0 || std::abs(axes_[i].strides[k]) > std::abs(axes_[widest].strides[k])) {
          widest = i;
        }
      }
      taken[widest] = true;
      sorted.add_axis(axes_[widest].size, axes_[widest].strides);
    }
    return sorted;
  }

  // How many positions there are.
  int64_t size() const { return size_; }
  // How many axes are left after merging: at least 1.
  int rank() const { return rank_; }
  const Axis& axis(int index) const { return axes_[index]; }
  // The axis along which runs go.
  const Axis& inner() const { return axes_[rank_ - 1]; }

  // Calls body(offsets, count) for the runs that make up positions [begin, end), in order.
  template <class Body>
  void for_each_run(int64_t begin, int64_t end, const Body& body) const {
    if (begin >= end) return;
    Indices indices;
    Offsets offsets = locate(begin, indices);
    for (int64_t left = end - begin;;) {
      const int64_t count = std::min(left, inner().size - indices[rank_ - 1]);
      body(static_cast<const Offsets&>(offsets), count);
      left -= count;
      if (left == 0) return;
      start_next_run(indices, offsets);
    }
  }

  template <class Body>
  void for_each_run(const Body& body) const {
    for_each_run(0, size_, body);
  }

 private:
  // Each axis that is kept at least doubles a size that fits in 63 bits.
  static constexpr size_t capacity = 64;
  using Indices = std::array<int64_t, capacity>;

  static bool continues(const Axis& outer, int64_t size, const Offsets& strides) {
    for (size_t k = 0; k < N; ++k) {
      if (outer.strides[k] != size * strides[k]) return false;
    }
    return true;
  }

  void move(Offsets& offsets, int axis, int64_t steps) const {
    for (size_t k = 0; k < N; ++k) offsets[k] += steps * axes_[axis].strides[k];
  }

  Offsets locate(int64_t position, Indices& indices) const {
    Offsets offsets{};
    for (int i = rank_ - 1; i > 0; --i) {
      indices[i] = position % axes_[i].size;
      position /= axes_[i].size;
      move(offsets, i, indices[i]);
    }
    indices[0] = position;
    move(offsets, 0, position);
    return offsets;
  }

  // There must be one.
  void start_next_run(Indices& indices, Offsets& offsets) const {
    int i = rank_ - 1;
    do {
      move(offsets, i, -indices[i]);
      indices[i--] = 0;
    } while (indices[i] + 1 == axes_[i].size);
    ++indices[i];
    move(offsets, i, 1);
  }

  std::array<Axis, capacity> axes_;
  int rank_ = 1;
  int64_t size_ = 1;
};

// The loop over tensors that all have the shape of the first.
template <class... Others>
StridedLoop<1 + sizeof...(Others)> loop_over(const TensorView& first, const Others&... others) {
  return {first.shape(), {first.strides(), others.strides()...}};
}

// Calls body(offsets, count) for all runs, on the host's threads. A run may come in several parts.
// `grain` counts positions, and is as in Context::parallel_for.
template <size_t N, class Body>
void parallel_runs(const Context& ctx, const StridedLoop<N>& loop, int64_t grain,
                   const Body& body) {
  ctx.parallel_for(loop.size(), grain,
                   [&](int64_t begin, int64_t end) { loop.for_each_run(begin, end, body); });
}

// With a grain that suits a few operations for each element.
template <size_t N, class Body>
void parallel_runs(const Context& ctx, const StridedLoop<N>& loop, const Body& body) {
  parallel_runs(ctx, loop, int64_t{1} << 15, body);
}

}  // namespace opdock
