// A batch of contractions too small to fill a vector. A vector's worth of items is transposed, so
// that each lane has one item, and all are worked on at once.
#include <algorithm>

#include "cpu/contraction/packing.h"
#include "cpu/contraction/steps.h"

namespace opdock::cpu {
namespace {

constexpr int64_t most_terms = 512;
constexpr int64_t most_item_elements = 128;

// How many elements an item's memory spans.
int64_t span_of(const Axes& item, Side side) {
  int64_t span = 1;
  for (const Axis& axis : item) {
    if (axis.*side < 0 || axis.*side > most_item_elements) return INT32_MAX;
    span += (axis.size - 1) * axis.*side;
  }
  return span;
}

class LaneBatchStep : public StepKernel {
 public:
  LaneBatchStep(const Contraction& step, Axis batch, const Axes& item, DType dtype, int threads)
      : kernels_(product_kernels(dtype)),
        vector_{static_cast<int64_t>(dtype.size()), kernels_.vector_size},
        kernel_(lane_batch_kernel(dtype, step.has_b)),
        batch_(in_bytes({batch}, vector_.element_size)[0]),
        has_b_(step.has_b),
        threads_(threads),
        a_(source_of(item, &Axis::a)),
        b_(source_of(item, &Axis::b)) {
    // The summed axes vary fastest, and then the others in c's order.
    Axes terms = in_bytes(item, vector_.size);
    std::ranges::stable_sort(terms, {}, &Axis::c);
    const std::vector<int64_t> in_a = offsets_of(terms, &Axis::a);
    const std::vector<int64_t> in_b = offsets_of(terms, &Axis::b);
    const int64_t results = span_of(item, &Axis::c);
    work_ = {{}, size_of(item) / results, results, batch_.c, step.conjugate_a, step.conjugate_b};
    for (size_t i = 0; i < in_a.size(); ++i) {
      work_.terms.push_back({static_cast<int32_t>(in_a[i]), static_cast<int32_t>(in_b[i])});
    }
  }

  std::string name() const override { return "lane batch"; }
  int64_t scratch_bytes() const override { return threads_ * (a_.bytes + b_.bytes); }

  void run(const Context& ctx, const std::byte* a, const std::byte* b, std::byte* c,
           std::byte* scratch) const override {
    const int64_t lanes = vector_.lanes();
    const int64_t chunk = vectors_per_chunk * lanes;
    const int64_t chunks = divide_up(batch_.size, chunk);
    share_out(ctx, threads_, chunks, [&](int64_t begin, int64_t end, int worker) {
      std::byte* const packed_a = scratch + worker * (a_.bytes + b_.bytes);
      std::byte* const packed_b = packed_a + a_.bytes;
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i * chunk;
        const int64_t items = std::min(chunk, batch_.size - first);
        // What is read past an item lies within the next few, so only near the end is it unsafe.
        const Packing Source::* packing = i + 1 == chunks   ? &Source::last
                                          : i + 2 == chunks ? &Source::exact
                                                            : &Source::padded;
        kernels_.pack(a_.*packing, a + first * batch_.a, packed_a);
        if (has_b_) kernels_.pack(b_.*packing, b + first * batch_.b, packed_b);
        for (int64_t v = 0; v * lanes < items; ++v) {
          const int64_t left = items - v * lanes;
          kernel_(work_, packed_a + v * a_.vector_stride, packed_b + v * b_.vector_stride,
                  c + (first + v * lanes) * batch_.c, std::min(lanes, left),
                  batch_.c == work_.results * vector_.element_size &&
                      (left >= lanes + 4 || i + 2 < end));
        }
      }
    });
  }

 private:
  static constexpr int64_t vectors_per_chunk = 8;

  // How to pack a chunk of one operand.
  struct Source {
    Packing padded;  // reads whole blocks of 16 bytes
    Packing exact;
    Packing last;
    int64_t vector_stride;
    int64_t bytes;
  };

  Source source_of(const Axes& item, Side side) const {
    const int64_t span = span_of(item, side);
    const int64_t padded_span = batch_.*side > 0 ? std::max(span, 16 / vector_.element_size) : span;
    const PackedLayout layout{vector_, 1, vector_.size, round_up(padded_span * vector_.size, 64)};
    const auto packing = [&](int64_t items, int64_t elements) {
      return layout.packing(Axes{{items, batch_.*side}}, Axes{{elements, vector_.element_size}},
                            &Axis::a);
    };
    const int64_t chunk = vectors_per_chunk * vector_.lanes();
    return {packing(chunk, padded_span), packing(chunk, span),
            packing((batch_.size - 1) % chunk + 1, span), layout.column_stride,
            vectors_per_chunk * layout.column_stride};
  }

  ProductKernels kernels_;
  VectorShape vector_;
  LaneBatchKernel kernel_;
  Axis batch_;
  bool has_b_;
  int threads_;
  Source a_;
  Source b_;
  LaneBatch work_;
};

}  // namespace

StepPointer try_lane_batch(const Contraction& step, DType dtype, int threads) {
  const int64_t lanes = product_kernels(dtype).vector_size / static_cast<int64_t>(dtype.size());
  if (step.axes.size() < 2) return nullptr;
  const Axis batch = step.axes.front();
  const Axes item(step.axes.begin() + 1, step.axes.end());
  if (batch.is_summed() || batch.size < 4 * lanes || size_of(item) > most_terms) return nullptr;

  const bool is_short = std::ranges::all_of(
      item, [&](const Axis& axis) { return axis.size < std::max<int64_t>(lanes, 5); });
  const bool is_compact =
      std::max(span_of(item, &Axis::a), span_of(item, &Axis::b)) <= most_item_elements;
  const bool fills_c = span_of(item, &Axis::c) * batch.size == step.elements(&Axis::c);
  if (!is_short || !is_compact || !fills_c) return nullptr;
  return std::make_unique<LaneBatchStep>(step, batch, item, dtype, threads);
}

}  // namespace opdock::cpu
