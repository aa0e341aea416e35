#include "standard/elements.h"
#include "standard/loops/map.h"
#include "standard_ops.h"

namespace standard_ops {
namespace {

template <class T>
void greater_than(Context& ctx, StridedIn<T> x, StridedIn<T> y, StridedOut<bool> out) {
  map(ctx, [](auto a, auto b) { return a > b; }, out, x, y);
}

template <class T>
void less_than(Context& ctx, StridedIn<T> x, StridedIn<T> y, StridedOut<bool> out) {
  greater_than(ctx, y, x, out);
}

}  // namespace

void greater_than_kernels(KernelSet& kernels) {
  kernels.add(OrderedTypes{}, [](auto t) { return &greater_than<decltype(t)>; });
}

void less_than_kernels(KernelSet& kernels) {
  kernels.add(OrderedTypes{}, [](auto t) { return &less_than<decltype(t)>; });
}

}  // namespace standard_ops
