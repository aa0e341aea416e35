// A contraction that reads its tensors once, in the order in which the largest one lies.
#include <algorithm>
#include <utility>

#include "cpu/contraction/microkernels.h"
#include "cpu/contraction/packing.h"
#include "cpu/contraction/steps.h"

namespace opdock::cpu {
namespace {

// What one call of the inner kernel works on. Short sums also keep rounding errors small.
constexpr int64_t box_bytes = 32 << 10;

// Roughly the cycles for each term, if this axis fills the lanes.
double estimate(const Axis& axis, const Contraction& step, VectorShape vector) {
  const auto terms = static_cast<double>(step.multiply_adds());
  const double per_result = static_cast<double>(step.elements(&Axis::c)) / terms;
  const auto vectors = static_cast<double>(divide_up(axis.size, vector.lanes()));
  const auto size = static_cast<double>(axis.size);
  double cost = (vectors + (axis.size % vector.lanes() != 0 ? 4 : 1)) / size;
  for (const Side side : {&Axis::a, &Axis::b, &Axis::c}) {
    if (axis.*side == 0 || axis.*side == vector.element_size) continue;
    cost += (side == &Axis::c ? per_result : 1) + static_cast<double>(step.elements(side)) / terms;
  }
  return cost + (axis.is_summed() ? 8 * per_result : 0);
}

// Removes the first of the axes and returns it, or else one of size 1.
Axis take_first(Axes& axes) {
  if (axes.empty()) return {};
  const Axis first = axes.front();
  axes.erase(axes.begin());
  return first;
}

class SweepStep : public StepKernel {
 public:
  SweepStep(const Contraction& step, DType dtype, int threads) : threads_(threads) {
    const VectorShape vector{static_cast<int64_t>(dtype.size()),
                             product_kernels(dtype).vector_size};
    Contraction bytes = step;
    bytes.axes = in_bytes(step.axes, vector.element_size);
    if (bytes.axes.empty()) bytes.axes.push_back({1, 0, 0, vector.element_size});
    const auto best = std::ranges::min_element(
        bytes.axes, {}, [&](const Axis& axis) { return estimate(axis, bytes, vector); });
    const ptrdiff_t lanes_axis = best - bytes.axes.begin();
    // The kernels want a to be the one that is contiguous.
    is_swapped_ = step.has_b && best->a != vector.element_size && best->b == vector.element_size;
    if (is_swapped_) bytes = bytes.swapped();

    Side largest = &Axis::a;
    for (const Side side : {&Axis::b, &Axis::c}) {
      if (bytes.elements(side) > bytes.elements(largest)) largest = side;
    }
    sweep_ = {.lanes = bytes.axes[lanes_axis],
              .conjugate_a = bytes.conjugate_a,
              .conjugate_b = bytes.conjugate_b};
    bytes.axes.erase(bytes.axes.begin() + lanes_axis);
    kernel_ = sweep_kernel(dtype, sweep_.lanes, step.has_b);
    cut_into_boxes(std::move(bytes.axes), largest, vector);
  }

  std::string name() const override { return sweep_.lanes.is_summed() ? "dot" : "map"; }

  void run(const Context& ctx, const std::byte* a, const std::byte* b, std::byte* c,
           std::byte* /*scratch*/) const override {
    if (is_swapped_) std::swap(a, b);
    share_among(ctx, threads_, kept_.count(), [&](int64_t begin, int64_t end, int /*worker*/) {
      Sweep sweep = sweep_;
      for (int64_t i = begin; i < end; ++i) {
        const Tiling::Box kept = kept_.box(i);
        for (int64_t j = 0; j < summed_.count(); ++j) {
          const Tiling::Box summed = summed_.box(j);
          const Extents& extents = extents_[kept.shape * summed_.shape_count() + summed.shape];
          sweep.lanes.size = extents.lanes;
          sweep.depth.size = extents.depth;
          sweep.rows.size = extents.rows;
          sweep.accumulates = j > 0;
          kernel_(sweep, a + kept.a + summed.a, b + kept.b + summed.b, c + kept.c);
        }
      }
    });
  }

 private:
  struct Extents {
    int64_t lanes;
    int64_t depth;
    int64_t rows;
  };

  void cut_into_boxes(Axes axes, Side largest, VectorShape vector) {
    const Axis lanes = sweep_.lanes;
    const auto is_strided = [&](int64_t stride) {
      return stride != 0 && stride != vector.element_size;
    };
    const bool gathers = is_strided(lanes.a) || is_strided(lanes.b) || is_strided(lanes.c);
    // Where lanes are gathered, the next axis is the one that uses the rest of their cache lines.
    sort_by(axes, largest);
    if (gathers) std::ranges::stable_sort(axes, {}, least_distance);
    Axes kept;
    Axes summed;
    for (const Axis& axis : axes) (axis.is_summed() ? summed : kept).push_back(axis);
    sweep_.rows = take_first(kept);
    sweep_.depth = take_first(summed);

    const int64_t volume = box_bytes / vector.element_size;
    Extents box{};
    const int64_t pieces = divide_up(lanes.size, gathers ? 128 : volume / 2);
    const bool has_few_tasks = size_of(kept) * sweep_.rows.size < threads_ && !lanes.is_summed();
    box.lanes = divide_up(lanes.size, has_few_tasks ? round_up(pieces, threads_) : pieces);
    box.lanes = std::min(lanes.size, round_up(box.lanes, 4 * vector.lanes()));
    // Long rows are read a few at a time from end to end, which prefetchers follow.
    const bool is_compact = distance(sweep_.depth.*largest) <= 8 * vector.size;
    box.depth = std::min(sweep_.depth.size, is_compact || is_strided(lanes.c) ? volume / 32 : 8);
    const int64_t fair_share = divide_up(sweep_.rows.size * size_of(kept), 4 * threads_);
    box.rows = std::clamp<int64_t>(volume / (box.lanes * box.depth), 1, sweep_.rows.size);
    if (threads_ > 1) box.rows = std::min(box.rows, fair_share);

    const Axis nothing;
    kept.insert(kept.begin(), {lanes.is_summed() ? nothing : lanes, sweep_.rows});
    summed.insert(summed.begin(), {lanes.is_summed() ? lanes : nothing, sweep_.depth});
    const auto tile = [&](const Axes& group, int64_t second) {
      std::vector<int64_t> extents(group.size(), 1);
      extents[0] = std::min(group[0].size, box.lanes);
      extents[1] = second;
      return Tiling(group, extents);
    };
    kept_ = tile(kept, box.rows);
    summed_ = tile(summed, box.depth);
    for (int i = 0; i < kept_.shape_count() * summed_.shape_count(); ++i) {
      const Axes of_kept = kept_.shape(i / summed_.shape_count());
      const Axes of_summed = summed_.shape(i % summed_.shape_count());
      extents_.push_back({of_kept[0].size * of_summed[0].size, of_summed[1].size, of_kept[1].size});
    }
  }

  int threads_;
  bool is_swapped_;
  Sweep sweep_;
  SweepKernel kernel_;
  Tiling kept_;
  Tiling summed_;
  std::vector<Extents> extents_;  // by the shapes of the two boxes
};

}  // namespace

StepPointer make_sweep(const Contraction& step, DType dtype, int threads) {
  return std::make_unique<SweepStep>(step, dtype, threads);
}

}  // namespace opdock::cpu
