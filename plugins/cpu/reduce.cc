// A pass folds the elements of each result in chunks of a fixed length. If a result has several,
// they are reduced in their turn. So one long sum runs in parallel, its rounding error grows only
// with the logarithm of its length, and nothing depends on the number of threads.
#include "cpu/reduce.h"

#include <algorithm>
#include <array>

#include "cpu/share_out.h"
#include "cpu/simd/folds.h"
#include "cpu/transpose.h"

namespace opdock::cpu {
namespace {

// Strides are those of the results, then those of the input.
using Results = StridedLoop<2>;
// Strides are those of the input.
using Elements = StridedLoop<1>;

// How many neighbouring results are folded together, with their totals in the nearest cache.
constexpr int64_t band_width = 1024;

// Floats that lie at other steps are collected in a buffer, this many at a time.
constexpr int64_t gather_capacity = 256;

// `count` floats at even steps as a line. Steps of 0 and 1 need no buffer, and allow any count.
Line line_of(const float* data, int64_t step, int64_t count, float* buffer) {
  if (step == 0 || step == 1) return {data, step == 0};
  for (int64_t i = 0; i < count; ++i) buffer[i] = data[i * step];
  return {buffer};
}

// Whether vectors should run across neighbouring results, and not along the elements of one.
bool suits_bands(const Results::Axis& results, const Elements::Axis& elements) {
  const int64_t step = results.strides[1];
  return step == 1 || (step != 0 && elements.size < std::min<int64_t>(12, results.size));
}

class Pass {
 public:
  Pass(const Folds& folds, const Results& results, const Elements& elements, const float* x)
      : folds_(folds),
        elements_(elements),
        x_(x),
        by_bands_(suits_bands(results.inner(), elements.inner())),
        chunk_length_(by_bands_ ? 128 : 8192) {}

  int64_t chunks() const { return pieces_in(elements_.size(), chunk_length_); }

  // Chunk c of a result goes to out[c * results.size() + its offset in `results`], which has the
  // constructor's axes and strides for the input.
  void run(const Context& ctx, const Results& results, float* out) const {
    const int64_t count = results.size();
    const int64_t band = by_bands_ ? std::min(band_width, results.inner().size) : 1;
    const int64_t bands = pieces_in(count, band);
    const int64_t cost = band * std::min(elements_.size(), chunk_length_);
    share_out(ctx, chunks() * bands, cost, [&](int64_t begin, int64_t end) {
      for (int64_t chunk = begin / bands; chunk * bands < end; ++chunk) {
        const int64_t first = std::max<int64_t>(begin - chunk * bands, 0) * band;
        const int64_t last = std::min((end - chunk * bands) * band, count);
        results.for_each_run(first, last, [&](const Results::Offsets& at, int64_t size) {
          fold_run(chunk, size, results.inner().strides, out + chunk * count + at[0], x_ + at[1]);
        });
      }
    });
  }

 private:
  void fold_run(int64_t chunk, int64_t count, Results::Offsets steps, float* out,
                const float* x) const {
    if (!by_bands_) {
      for (int64_t j = 0; j < count; ++j) out[j * steps[0]] = fold_one(chunk, x + j * steps[1]);
      return;
    }
    const int64_t most = steps[1] == 1 ? band_width : gather_capacity;
    for (int64_t first = 0; first < count; first += most) {
      const int64_t width = std::min(most, count - first);
      alignas(64) std::array<float, band_width> totals;
      std::fill_n(totals.data(), width, folds_.identity);
      for_each_run(chunk, [&](const Elements::Offsets& at, int64_t rows) {
        fold_band(totals.data(), x + first * steps[1] + at[0], steps[1], rows, width);
      });
      for (int64_t j = 0; j < width; ++j) out[(first + j) * steps[0]] = totals[j];
    }
  }

  void fold_band(float* totals, const float* x, int64_t across, int64_t rows, int64_t width) const {
    if (across == 1) return folds_.down(totals, x, step(), rows, width);
    std::array<float, gather_capacity> buffer;
    for (int64_t i = 0; i < rows; ++i) {
      folds_.down(totals, line_of(x + i * step(), across, width, buffer.data()).data, 0, 1, width);
    }
  }

  float fold_one(int64_t chunk, const float* x) const {
    std::array<float, gather_capacity> buffer;
    const int64_t most = step() == 0 || step() == 1 ? chunk_length_ : gather_capacity;
    float total = folds_.identity;
    for_each_run(chunk, [&](const Elements::Offsets& at, int64_t count) {
      for (int64_t i = 0; i < count; i += most) {
        const int64_t size = std::min(most, count - i);
        const Line line = line_of(x + at[0] + i * step(), step(), size, buffer.data());
        total = folds_.along(total, line, size);
      }
    });
    return total;
  }

  template <class Body>
  void for_each_run(int64_t chunk, const Body& body) const {
    const int64_t begin = chunk * chunk_length_;
    elements_.for_each_run(begin, std::min(begin + chunk_length_, elements_.size()), body);
  }

  int64_t step() const { return elements_.inner().strides[0]; }

  const Folds& folds_;
  const Elements& elements_;
  const float* x_;
  bool by_bands_;
  int64_t chunk_length_;
};

// The same results, with side 0 or 1 of the loop in a row-major array.
Results with_dense(size_t side, const Results& results) {
  Results dense;
  int64_t stride = results.size();
  for (int i = 0; i < results.rank(); ++i) {
    auto [size, strides] = results.axis(i);
    strides[side] = stride /= size;
    dense.add_axis(size, strides);
  }
  return dense;
}

void fold(const Context& ctx, const Folds& folds, const Results& results, const Elements& elements,
          float* out, const float* x) {
  const Pass pass(folds, results, elements, x);
  if (pass.chunks() == 1) return pass.run(ctx, results, out);
  auto* partial = ctx.scratch<float>(pass.chunks() * results.size());
  pass.run(ctx, with_dense(0, results), partial);
  Elements chunks;
  chunks.add_axis(pass.chunks(), {results.size()});
  fold(ctx, folds, with_dense(1, results), chunks, out, partial);
}

const Folds& folds_of(Reducer reducer) {
  return reducer == Reducer::sum ? sum_folds() : max_folds();
}

}  // namespace

void reduce(const Context& ctx, Reducer reducer, const StridedLoop<2>& loop, float* out,
            const float* x) {
  const StridedLoop<2> sorted = loop.in_memory_order(1);
  Results results;
  Elements elements;
  for (int i = 0; i < sorted.rank(); ++i) {
    const auto& [size, strides] = sorted.axis(i);
    if (strides[0] == 0) {
      elements.add_axis(size, {strides[1]});
    } else {
      results.add_axis(size, strides);
    }
  }
  if (elements.size() == 1) return copy_strided(ctx, results, sink_for(out, results.size()), x);
  fold(ctx, folds_of(reducer), results, elements, out, x);
}

void reduce(const Context& ctx, Reducer reducer, const Spread<float>& out, const TensorView& x) {
  if (x.numel() == 0) {
    std::fill_n(out.data(), out.stored(), folds_of(reducer).identity);
    return;
  }
  reduce(ctx, reducer, {x.shape(), {out.strides(), x.strides()}}, out.data(),
         static_cast<const float*>(x.raw()->data));
}

}  // namespace opdock::cpu
