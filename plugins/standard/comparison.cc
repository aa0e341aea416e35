#include "standard/elements.h"
#include "standard/loops/map.h"
#include "standard_ops.h"

namespace standard_ops {
namespace {

template <class T, class Result>
void greater_than(Context& ctx, StridedIn<T> x, StridedIn<T> y, StridedOut<Result> out) {
  map(ctx, [](auto a, auto b) { return a > b; }, out, x, y);
}

template <class T, class Result>
void less_than(Context& ctx, StridedIn<T> x, StridedIn<T> y, StridedOut<Result> out) {
  greater_than(ctx, y, x, out);
}

}  // namespace

void greater_than_kernels(KernelSet& kernels) {
  kernels.add(OrderedTypes{}, [](auto t) { return &greater_than<decltype(t), bool>; });
}

void less_than_kernels(KernelSet& kernels) {
  kernels.add(OrderedTypes{}, [](auto t) { return &less_than<decltype(t), bool>; });
}

void greater_than_in_place_kernels(KernelSet& kernels) {
  kernels.add(OrderedTypes{}, []<class T>(T /*type*/) { return &greater_than<T, T>; });
}

void less_than_in_place_kernels(KernelSet& kernels) {
  kernels.add(OrderedTypes{}, []<class T>(T /*type*/) { return &less_than<T, T>; });
}

}  // namespace standard_ops
