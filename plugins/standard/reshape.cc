// reshape is a view, so it has a rule and sizes but no kernel.
#include "standard/axes.h"
#include "standard_ops.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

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

bool is_empty(const Shape& shape) {
  return std::ranges::any_of(shape.span(),
                             [](Dim size) { return size.is_number() && size.number() == 0; });
}

// The number of elements in the axes from `first` on, unless one of their sizes is unknown.
std::optional<int64_t> numel_from(const Shape& shape, int first) {
  Dim numel = 1;
  for (int i = first; i < shape.rank; ++i) {
    if (!shape.dims[i].is_number()) return std::nullopt;
    numel = numel * shape.dims[i];
  }
  return numel.number();
}

// The size, other than 1, of the axis from `first` on that starts `numel` elements before the end;
// or 1 if none does.
int64_t size_before(const Shape& shape, int first, int64_t numel) {
  for (int i = first; i < shape.rank; ++i) {
    if (numel_from(shape, i) == numel && shape.dims[i].number() > 1) return shape.dims[i].number();
  }
  return 1;
}

// How many leading axes the two shapes are sure to share, up to the last of unknown size: those
// that a 0 in `sizes` keeps, and one more if the numbers of elements after it are equal.
int count_shared_axes(const Shape& a, const Shape& b, Span<const int64_t> sizes) {
  if (is_empty(a) || is_empty(b)) return 0;
  int count = 0;
  for (int i = 0; i < std::min(a.rank, b.rank); ++i) {
    const bool is_kept = i < static_cast<int>(sizes.size()) && sizes[i] == 0;
    const std::optional<int64_t> after = numel_from(a, i + 1);
    const bool is_same = a.dims[i].is_number() && a.dims[i].raw() == b.dims[i].raw();
    if (!is_kept && !is_same && !(after && after == numel_from(b, i + 1))) break;
    if (!numel_from(a, i) || !numel_from(b, i)) count = i + 1;
  }
  return count;
}

// Two axes that start at the same place in the two shapes can be cut into the same shards, as far
// as their sizes have a common factor: [6, 12, 8] and [3, 24, 8] are "(a 2) 12 b" and "a 24 b".
// Empty tensors are not sharded, nor are unknown sizes after the `shared` axes.
void write_operand(RuleWriter& rule, const Shape& shape, const Shape& other, int shared) {
  const bool has_elements = !is_empty(shape) && !is_empty(other);
  int factors = 0;
  for (int i = 0; i < shape.rank; ++i) {
    const std::optional<int64_t> numel = has_elements ? numel_from(shape, i) : std::nullopt;
    if (i < shared) {
      rule << " d" << factors++;
    } else if (!numel) {
      rule << " _";
    } else {
      const int64_t size = shape.dims[i].number();
      const int64_t common = std::gcd(size, size_before(other, shared, *numel));
      if (common == 1) {
        rule << ' ' << size;
      } else if (common == size) {
        rule << " d" << factors++;
      } else {
        rule << " (d" << factors++ << ' ' << size / common << ')';
      }
    }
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
  const int shared = count_shared_axes(from, to, shape);
  write_operand(rule, from, to, shared);
  write_operand(rule << " ->", to, from, shared);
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
  const int shared = count_shared_axes(from, to, {});
  write_operand(rule, to, from, shared);
  write_operand(rule << ',', from, to, shared);
  write_operand(rule << " ->", to, from, shared);
}

void reshape_grad_infer(InferContext& /*ctx*/, Meta x, Meta /*out_grad*/, MetaOut x_grad) {
  x_grad.set_shape_of(x);
  x_grad.share_lod(x);
}

}  // namespace standard_ops
