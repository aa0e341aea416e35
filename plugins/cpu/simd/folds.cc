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

template <class Fold>
HWY_FLATTEN void down(float* totals, const float* x, int64_t stride, int64_t rows, int64_t width) {
  // Four rows at a time spare most of the loads and stores of the totals.
  for (; rows >= 4; rows -= 4, x += 4 * stride) {
    for_each_vector(0, width, [=](auto at) HWY_ATTR {
      const Floats upper = Fold::fold(at.load(x), at.load(x + stride));
      const Floats lower = Fold::fold(at.load(x + 2 * stride), at.load(x + 3 * stride));
      at.store(Fold::fold(at.load(totals), Fold::fold(upper, lower)), totals);
    });
  }
  for (; rows > 0; --rows, x += stride) {
    for_each_vector(0, width, [=](auto at) HWY_ATTR {
      at.store(Fold::fold(at.load(totals), at.load(x)), totals);
    });
  }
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
