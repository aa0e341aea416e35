#include "cpu/simd/folds.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/folds.cc"
#include <hwy/foreach_target.h>

#include "cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opdock::cpu::HWY_NAMESPACE {
namespace {

template <class Fold>
HWY_FLATTEN float along(float total, Line x, int64_t count) {
  const float more = fold_of<Fold>(count, [=](auto at) HWY_ATTR { return at.load_ahead(x); });
  return hn::GetLane(Fold::fold(splat(total), splat(more)));
}

// Each vector of totals stays in a register for all the rows.
template <class Fold>
HWY_INLINE void down_columns(float* totals, const float* x, int64_t stride, int64_t rows,
                             int64_t width) {
  for_each_vector(0, width, [=](auto at) HWY_ATTR {
    const auto row = [=](int64_t i) HWY_ATTR { return at.load(x + i * stride); };
    Floats total = at.load(totals);
    int64_t i = 0;
    for (; i + 4 <= rows; i += 4) {
      const Floats upper = Fold::fold(row(i), row(i + 1));
      total = Fold::fold(total, Fold::fold(upper, Fold::fold(row(i + 2), row(i + 3))));
    }
    for (; i < rows; ++i) total = Fold::fold(total, row(i));
    at.store(total, totals);
  });
}

// Long rows are read four at a time from end to end, which the processor's prefetcher follows.
template <class Fold>
HWY_FLATTEN void down(float* totals, const float* x, int64_t stride, int64_t rows, int64_t width) {
  for (; rows > 4 && width > 64; rows -= 4, x += 4 * stride) {
    down_columns<Fold>(totals, x, stride, 4, width);
  }
  down_columns<Fold>(totals, x, stride, rows, width);
}

template <class Fold>
constexpr Folds folds_of{Fold::identity, along<Fold>, down<Fold>};

const Folds* sum_table() { return &folds_of<Sum>; }
const Folds* max_table() { return &folds_of<Max>; }

}  // namespace
}  // namespace opdock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::cpu {

HWY_EXPORT(sum_table);
HWY_EXPORT(max_table);
const Folds& sum_folds() { return *HWY_DYNAMIC_DISPATCH(sum_table)(); }
const Folds& max_folds() { return *HWY_DYNAMIC_DISPATCH(max_table)(); }

}  // namespace opdock::cpu
#endif
