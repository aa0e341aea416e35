#include "standard/loops/parallel.h"
#include "standard_ops.h"

#include <algorithm>
#include <numeric>

namespace standard_ops {
namespace {

// Gives the first position in [begin, end) that holds anything but zero, or else `end`.
using Search = FunctionRef<int64_t(int64_t, int64_t)>;

// One pass counts what each block finds, which tells the second where each block writes.
void write_indices(const Context& ctx, const TensorView& condition, Search search,
                   Pending<Out<int64_t>> pending) {
  constexpr int64_t block_size = work_per_piece;
  const int64_t numel = condition.numel();
  const int64_t blocks = (numel + block_size - 1) / block_size;
  const auto for_each_found = [&](const auto& visit) {
    parallel_items(ctx, blocks, block_size, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t stop = std::min((block + 1) * block_size, numel);
        int64_t nth = 0;
        for (int64_t i = search(block * block_size, stop); i < stop; i = search(i + 1, stop)) {
          visit(block, nth++, i);
        }
      }
    });
  };

  auto* starts = ctx.scratch<int64_t>(blocks + 1);
  std::fill_n(starts, blocks + 1, 0);
  for_each_found(
      [&](int64_t block, int64_t nth, int64_t /*position*/) { starts[block + 1] = nth + 1; });
  std::partial_sum(starts, starts + blocks + 1, starts);

  const int rank = condition.rank();
  const Out<int64_t> out = ctx.allocate(pending, {starts[blocks], rank});
  for_each_found([&](int64_t block, int64_t nth, int64_t position) {
    for (int axis = rank - 1; axis >= 0; --axis) {
      out.data()[(starts[block] + nth) * rank + axis] = position % condition.shape()[axis];
      position /= condition.shape()[axis];
    }
  });
}

template <class T>
void nonzero(Context& ctx, In<T> condition, Pending<Out<int64_t>> out) {
  const auto search = [&](int64_t begin, int64_t end) {
    while (begin < end && !convert<bool>(condition.data()[begin])) ++begin;
    return begin;
  };
  write_indices(ctx, condition, search, out);
}

}  // namespace

void nonzero_rule(RuleWriter& rule, Meta condition) {
  if (!condition.has_rank()) {
    rule << "* -> ?found ?rank";
    return;
  }
  for (int i = 0; i < condition.rank(); ++i) rule << "_ ";
  rule << "-> ?found " << condition.rank();
}

void nonzero_kernels(KernelSet& kernels) {
  kernels.add(AllTypes{}, [](auto t) { return &nonzero<decltype(t)>; });
}

}  // namespace standard_ops
