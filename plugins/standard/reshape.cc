// reshape is a view, so it has a rule and sizes but no kernel.
#include "standard/axes.h"
#include "standard_ops.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace standard_ops {
namespace {

struct Shape {
  int rank = 0;
  std::array<Dim, OPDOCK_MAX_RANK> dims;

  Span<const Dim> span() const { return {dims.data(), static_cast<size_t>(rank)}; }
};

Shape shape_of(const Meta& x) {
  Shape shape{x.rank()};
  for (int i = 0; i < shape.rank; ++i) shape.dims[i] = x.dim(i);
  return shape;
}

// A product of sizes that keeps its numbers apart from its symbols, so that numbers cancel whatever
// the host can do with symbols: n * 6 / 3 is n * 2.
class Product {
 public:
  void multiply(Dim size) {
    if (size.is_number()) {
      numbers_ = numbers_ * size;
    } else {
      symbols_ = symbols_.is_number() ? size : symbols_ * size;
    }
  }

  // Rounds down.
  Dim divided_by(int64_t divisor) const {
    const int64_t common = std::gcd(numbers_.number(), divisor);
    const int64_t factor = numbers_.number() / common;
    if (factor == 0) return 0;
    const Dim whole = factor == 1 ? symbols_ : symbols_ * factor;
    return divisor == common ? whole : whole / (divisor / common);
  }

 private:
  Dim numbers_ = 1;
  Dim symbols_ = 1;
};

void check_sizes(Span<const int64_t> sizes) {
  require(sizes.size() <= OPDOCK_MAX_RANK, "shape has ", sizes.size(), " sizes, but the limit is ",
          OPDOCK_MAX_RANK);
  require(std::ranges::all_of(sizes, [](int64_t size) { return size >= -1 || is_unknown(size); }),
          "shape ", sizes, " has a size below -1");
  require(std::ranges::count(sizes, -1) <= 1, "shape ", sizes, " has more than one -1");
}

// What -1 stands for. The axes that a 0 keeps are on both sides, and so play no part.
Dim remaining_size(const Meta& x, Span<const int64_t> sizes) {
  const auto count = static_cast<int>(sizes.size());
  Product available;
  for (int i = 0; i < x.rank(); ++i) {
    if (i >= count || sizes[i] != 0) available.multiply(x.dim(i));
  }
  Dim taken = 1;
  for (int i = 0; i < count; ++i) {
    if (sizes[i] > 0 || (sizes[i] == 0 && i >= x.rank())) taken = taken * sizes[i];
  }
  require(taken.number() != 0, "the -1 in shape ", sizes, " could be any size, since the 0 is past",
          " the axes of x (shape ", x, ")");
  return available.divided_by(taken.number());
}

// A 0 past the axes of x has no size to keep, and is the size 0.
Shape resolve(const Meta& x, Span<const int64_t> sizes) {
  check_sizes(sizes);
  Shape shape{static_cast<int>(sizes.size())};
  Dim numel = 1;
  for (int i = 0; i < shape.rank; ++i) {
    if (sizes[i] == -1) {
      shape.dims[i] = remaining_size(x, sizes);
    } else {
      shape.dims[i] = sizes[i] == 0 && i < x.rank() ? x.dim(i) : sizes[i];
    }
    numel = numel * shape.dims[i];
  }
  require(may_equal(numel, x.numel()), "shape ", sizes, " does not fit the ", x.numel(),
          " elements of x (shape ", x, ")");
  return shape;
}

bool has_elements(const Shape& shape) {
  return std::ranges::all_of(shape.span(),
                             [](Dim size) { return size.is_number() && size.number() > 0; });
}

// The size of the axis, other than 1, that has `outside` positions outside it; or 1 if none has.
int64_t size_after(const Shape& shape, int64_t outside) {
  int64_t product = 1;
  for (const Dim size : shape.span()) {
    if (product == outside && size.number() > 1) return size.number();
    product *= size.number();
  }
  return 1;
}

// Two axes that start at the same place in the two shapes can be cut into the same shards, as far
// as their sizes have a common factor: [6, 12, 8] and [3, 24, 8] are "(a 2) 12 b" and "a 24 b".
// Unknown sizes, and empty tensors, are not sharded.
void write_operand(RuleWriter& rule, const Shape& shape, const Shape& other) {
  if (!has_elements(shape) || !has_elements(other)) {
    for (int i = 0; i < shape.rank; ++i) rule << " _";
    return;
  }
  int64_t outside = 1;
  int factors = 0;
  for (const Dim dim : shape.span()) {
    const int64_t size = dim.number();
    const int64_t common = std::gcd(size, size_after(other, outside));
    if (common == 1) {
      rule << ' ' << size;
    } else if (common == size) {
      rule << " d" << factors++;
    } else {
      rule << " (d" << factors++ << ' ' << size / common << ')';
    }
    outside *= size;
  }
}

}  // namespace

void reshape_rule(RuleWriter& rule, Meta x, Span<const int64_t> shape) {
  if (has_unknown(shape)) {
    rule << "* -> *";
    return;
  }
  const Shape from = shape_of(x);
  const Shape to = resolve(x, shape);
  write_operand(rule, from, to);
  write_operand(rule << " ->", to, from);
}

void reshape_infer(InferContext& /*ctx*/, Meta x, Span<const int64_t> shape, MetaOut out) {
  if (!x.has_rank() || has_unknown(shape)) {
    check_sizes(shape);
    out.set_rank(static_cast<int64_t>(shape.size()));
    for (int i = 0; i < out.rank(); ++i) {
      if (shape[i] > 0) out.set_dim(i, shape[i]);
      if (shape[i] == 0 && x.has_rank()) out.set_dim(i, i < x.rank() ? x.dim(i) : 0);
    }
    return;
  }
  out.set_shape(resolve(x, shape).span());
  const bool keeps_rows = x.rank() > 0 && out.rank() > 0 &&
                          (shape[0] == 0 || equal(out.dim(0), x.dim(0)) == Truth::yes);
  out.share_lod(x, keeps_rows ? x.lod_levels() : 0);
}

// A shard with no elements runs nothing, so none of these sizes is the 0 that means "keep".
void reshape_shard(ShardWriter& shard, MetaOut out) {
  std::array<int64_t, OPDOCK_MAX_RANK> sizes;
  for (int i = 0; i < out.rank(); ++i) sizes[i] = out.dim(i).number();
  shard.set("shape", Span<const int64_t>(sizes.data(), out.rank()));
}

void reshape_grad_rule(RuleWriter& rule, Meta x, Meta out_grad) {
  require(may_equal(x.numel(), out_grad.numel()), "out_grad (shape ", out_grad,
          ") does not have as many elements as x (shape ", x, ")");
  const Shape from = shape_of(out_grad);
  const Shape to = shape_of(x);
  write_operand(rule, to, from);
  write_operand(rule << ',', from, to);
  write_operand(rule << " ->", to, from);
}

void reshape_grad_infer(InferContext& /*ctx*/, Meta x, Meta /*out_grad*/, MetaOut x_grad) {
  x_grad.set_shape_of(x);
  x_grad.share_lod(x);
}

}  // namespace standard_ops
