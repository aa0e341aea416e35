#include "standard/axes.h"
#include "standard/loops/copy.h"
#include "standard_ops.h"

#include <algorithm>

namespace standard_ops {
namespace {

// "d0 _ d2 -> d0 _ d2", where one operand serves a whole list.
void write_rule(RuleWriter& rule, const Meta& x, int64_t axis) {
  if (!is_unknown(axis)) check_axis(axis, x.rank(), x);
  for (const char* end : {" ->", ""}) {
    for (int i = 0; i < x.rank(); ++i) {
      if (is_unknown(axis) || i == normalize_axis(axis, x.rank())) {
        rule << " _";
      } else {
        rule << " d" << i;
      }
    }
    rule << end;
  }
}

void split(Context& ctx, StridedIn<void> x, int64_t axis, List<Out<void>> sections) {
  int64_t start = 0;
  for (const Out<void> section : sections) {
    // concat_grad, whose kernel this is too, takes the dtype of its results from another argument.
    require(section.dtype() == x.dtype(), "out_grad is ", x.dtype(), ", but must be ",
            section.dtype());
    if (section.numel() > 0) {
      copy(ctx, x.dtype(), loop_over(section, x), section.data(),
           element_at(x.data(), start * x.stride(axis), x.dtype()));
    }
    start += section.dim(axis);
  }
}

void concat(Context& ctx, List<StridedIn<void>> sections, int64_t axis, Out<void> out) {
  int64_t start = 0;
  for (const StridedIn<void> section : sections) {
    copy(ctx, out.dtype(), {section.shape(), {out.strides(), section.strides()}},
         element_at(out.data(), start * out.stride(axis), out.dtype()), section.data());
    start += section.dim(axis);
  }
}

}  // namespace

void split_rule(RuleWriter& rule, Meta x, int64_t axis) { write_rule(rule, x, axis); }

void split_infer(InferContext& /*ctx*/, Meta x, Span<const int64_t> sections, int64_t axis,
                 List<MetaOut> out) {
  require(!sections.empty(), "sections is empty, but must have at least one size");
  if (is_unknown(axis)) return;
  const auto open_sections = std::ranges::count(sections, -1);
  require(open_sections <= 1, "sections ", sections, " has more than one -1");
  Dim given = 0;
  for (const int64_t size : sections) {
    if (is_unknown(size)) {
      given = Dim();
      continue;
    }
    require(size >= -1, "sections ", sections, " has a size below -1");
    if (size != -1) given = given + size;
  }
  const Dim size = x.dim(axis);
  const bool fits = open_sections == 0 ? may_equal(given, size)
                                       : !size.is_number() || !given.is_number() ||
                                             given.number() <= size.number();
  require(fits, "sections ", sections, " add up to ", open_sections == 0 ? "" : "at least ", given,
          ", but axis ", axis, " of x (shape ", x, ") has size ", size);
  for (size_t i = 0; i < sections.size(); ++i) {
    if (!is_unknown(sections[i]))
      out[i].set_dim(axis, sections[i] == -1 ? size - given : sections[i]);
  }
}

void split_with_num_infer(InferContext& /*ctx*/, Meta x, int num, int64_t axis, List<MetaOut> out) {
  require(num > 0, "num is ", num, ", but must be at least 1");
  if (is_unknown(axis)) return;
  const Dim size = x.dim(axis);
  require(may_equal(size % num, 0), "axis ", axis, " of x (shape ", x, ") has size ", size,
          ", which num = ", num, " does not divide; split takes unequal sections");
  for (const MetaOut section : out) section.set_dim(axis, size / num);
}

void concat_rule(RuleWriter& rule, List<Meta> x, int64_t axis) {
  require(!x.empty(), "x is empty, but must have at least one tensor");
  size_t ranked = 0;
  while (ranked + 1 < x.size() && !x[ranked].has_rank()) ++ranked;
  write_rule(rule, x[ranked], axis);
}

void concat_infer(InferContext& /*ctx*/, List<Meta> x, int64_t axis, MetaOut out) {
  if (is_unknown(axis)) return;
  Dim size = x[0].dim(axis);
  for (size_t i = 1; i < x.size(); ++i) size = size + x[i].dim(axis);
  out.set_dim(axis, size);
}

void split_kernels(KernelSet& kernels) { kernels.add(split); }

void concat_kernels(KernelSet& kernels) { kernels.add(concat); }

}  // namespace standard_ops
