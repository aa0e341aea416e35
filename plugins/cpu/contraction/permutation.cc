// A transposition, as a packing whose target is the result.
#include <algorithm>

#include "cpu/contraction/packing.h"
#include "cpu/contraction/steps.h"

namespace opdock::cpu {
namespace {

constexpr int64_t box_bytes = 64 << 10;

class Permutation : public StepKernel {
 public:
  // The first axis is c's innermost, and has at least a vector of elements.
  Permutation(const Axes& axes, ProductKernels kernels, VectorShape vector, int threads)
      : kernels_(kernels),
        threads_(threads),
        boxes_(axes, {box_bytes / vector.element_size, vector.lanes()}) {
    for (int i = 0; i < boxes_.shape_count(); ++i) {
      packings_.push_back(packing_of(boxes_.shape(i), vector));
    }
  }

  std::string name() const override { return "transpose"; }

  void run(const Context& ctx, const std::byte* a, const std::byte* /*b*/, std::byte* c,
           std::byte* /*scratch*/) const override {
    share_out(ctx, threads_, boxes_.count(), [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t i = begin; i < end; ++i) {
        const Tiling::Box box = boxes_.box(i);
        kernels_.pack(packings_[box.shape], a + box.a, c + box.c);
      }
    });
  }

  // Packing writes whole vectors, so a box may not be narrower than one.
  static bool suits(const Axes& axes, VectorShape vector) {
    const Tiling boxes(axes, {box_bytes / vector.element_size, vector.lanes()});
    return boxes.shape(boxes.shape_count() - 1)[0].size >= vector.lanes();
  }

 private:
  static Packing packing_of(const Axes& box, VectorShape vector) {
    Packing packing;
    const std::vector<int64_t> offsets = offsets_of(std::span(box).first(1), &Axis::a);
    for (int64_t next = 0; next < box[0].size; next += vector.lanes()) {
      const int64_t at = std::min(next, box[0].size - vector.lanes());  // the last overlaps
      const auto lanes = std::span(offsets).subspan(at, vector.lanes());
      packing.vectors.push_back(
          {split_into_vectors(lanes, vector, packing.lane_table)[0], at * vector.element_size});
    }
    for (const Axis& axis : std::span(box).subspan(1)) {
      packing.loops.push_back({axis.size, axis.a, axis.c});
    }
    finish(packing, vector);
    return packing;
  }

  ProductKernels kernels_;
  int threads_;
  Tiling boxes_;
  std::vector<Packing> packings_;
};

}  // namespace

StepPointer try_transpose(const Contraction& step, DType dtype, int threads) {
  if (step.has_b || step.axes.empty() || std::ranges::any_of(step.axes, &Axis::is_summed)) {
    return nullptr;
  }
  const ProductKernels kernels = product_kernels(dtype);
  const VectorShape vector{static_cast<int64_t>(dtype.size()), kernels.vector_size};
  Axes axes = in_bytes(step.axes, vector.element_size);
  sort_by(axes, &Axis::c);
  const bool moves_innermost =
      axes[0].c == vector.element_size && axes[0].a != 0 &&
      std::ranges::count(std::span(axes).subspan(1), vector.element_size, &Axis::a) > 0;
  if (!moves_innermost || !Permutation::suits(axes, vector)) return nullptr;
  return std::make_unique<Permutation>(axes, kernels, vector, threads);
}

}  // namespace opdock::cpu
