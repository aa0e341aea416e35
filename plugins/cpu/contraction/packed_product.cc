// A contraction as a batch of matrix products whose rows, columns and depth are groups of axes.
//
// A box of b is packed into vectors that stay in the second-level cache. Strips of a's rows then
// pass over it, and each tile of the result is written straight to its place in c. Elements of a
// are broadcast one by one, so a can be read where it lies, through tables of offsets.
#include <algorithm>
#include <utility>

#include "cpu/contraction/microkernels.h"
#include "cpu/contraction/packing.h"
#include "cpu/contraction/steps.h"

namespace opdock::cpu {
namespace {

// The boxes of a and b, and the next ones, which are being fetched, share a second-level cache of
// 512 KiB, the smallest in use.
constexpr int64_t packed_b_bytes = 144 << 10;
constexpr int64_t a_box_bytes = 72 << 10;
// With so few rows the time goes into reading b, which smaller and shallower boxes do faster.
constexpr int64_t few_rows = 12;
constexpr int64_t few_rows_b_bytes = 64 << 10;
constexpr int64_t few_rows_depth = 64;
// Of one row of a: a strip of rows stays in the first-level cache.
constexpr int64_t usual_depth_bytes = 1280;
// Suits tiles of 4 and of 6 rows, and vectors of 8.
constexpr int64_t row_granule = 24;

bool has_unit(const Axes& axes, Side side, VectorShape vector) {
  return std::ranges::count(axes, vector.element_size, side) > 0;
}

// Roughly the cycles for each element of the result, if n fills the lanes.
double estimate(const MatrixAxes& axes, VectorShape vector) {
  const auto m = static_cast<double>(size_of(axes.m));
  const auto n = static_cast<double>(size_of(axes.n));
  const auto k = static_cast<double>(size_of(axes.k));
  const auto lanes = static_cast<double>(vector.lanes());
  const double padding = static_cast<double>(round_up(size_of(axes.n), vector.lanes())) / n;
  const double arithmetic = k * padding / lanes * (n <= lanes ? 1.2 : 0.5) * std::max(1.0, 3 / m);

  const bool scatters = !has_unit(axes.n, &Axis::c, vector);
  Axes by_c = axes.n;
  sort_by(by_c, scatters ? &Axis::b : &Axis::c);
  const bool is_copied = !by_c.empty() && by_c[0].b == vector.element_size;
  const bool is_transposed =
      has_unit(axes.n, &Axis::b, vector) || has_unit(axes.k, &Axis::b, vector);
  const double pack_b = (is_copied ? 1.5 : is_transposed ? 3 : lanes) / lanes * k * padding / m;
  const double pack_a =
      has_unit(axes.k, &Axis::a, vector) ? 0 : 1.5 / lanes * k / std::min(n, 192.0);
  return arithmetic + pack_a + pack_b + (scatters ? 2.5 * std::max(1.0, k / 384) : 0);
}

// How many of the box's first axes share the lanes. More waste less on padding, but their vectors
// may have to be gathered or scattered.
size_t count_lane_axes(const Axes& box, Side side, VectorShape vector, bool may_scatter) {
  size_t count = box.empty() ? 0 : 1;
  for (; count < box.size(); ++count) {
    const int64_t size = size_of(std::span(box).first(count));
    const double waste = 1 - static_cast<double>(size) / round_up(size, vector.lanes());
    const Axis& next = box[count];
    const bool is_transposed_along = next.*side == vector.element_size;
    const bool continues_in_c = next.c == box[count - 1].c * box[count - 1].size;
    if (waste <= (is_transposed_along || !(continues_in_c || may_scatter) ? 0.5 : 0.04)) break;
  }
  return count;
}

class PackedProduct : public StepKernel {
 public:
  PackedProduct(const Contraction& step, bool is_swapped, DType dtype, int threads)
      : kernels_(product_kernels(dtype)),
        vector_{static_cast<int64_t>(dtype.size()), kernels_.vector_size},
        parts_(dtype.is_complex() ? 2 : 1),
        is_swapped_(is_swapped),
        conjugate_a_(step.conjugate_a),
        conjugate_b_(step.conjugate_b),
        threads_(threads) {
    MatrixAxes axes(in_bytes(step.axes, vector_.element_size));
    packs_a_ = has_unit(axes.m, &Axis::a, vector_) && size_of(axes.m) >= vector_.lanes() &&
               size_of(axes.k) > 16;
    std::ranges::stable_sort(axes.batch, {}, least_distance);
    sort_by(axes.m, packs_a_ || size_of(axes.k) > size_of(axes.n) ? &Axis::a : &Axis::c);
    sort_by(axes.n, has_unit(axes.n, &Axis::c, vector_) ? &Axis::c : &Axis::b);
    sort_by(axes.k, packs_a_ ? &Axis::b : &Axis::a);
    cut_into_boxes(axes);
    plan_b();
    plan_a();
    is_small_ = m_.count() * n_.count() * k_.count() == 1 && !packs_a_ &&
                step.multiply_adds() / batch_.count() <= 32 * 32 * 32;
    const auto is_large = [&](Side side) {
      return step.elements(side) * vector_.element_size > packed_b_bytes / 2;
    };
    if (is_large(&Axis::a)) a_footprints_ = footprints_of(m_, &Axis::a);
    if (is_large(&Axis::b)) b_footprints_ = footprints_of(n_, &Axis::b);
    fetches_c_ = is_large(&Axis::c);
  }

  std::string name() const override { return "packed"; }
  int64_t scratch_bytes() const override { return threads_ * (b_bytes_ + a_bytes_); }

  void run(const Context& ctx, const std::byte* a, const std::byte* b, std::byte* c,
           std::byte* scratch) const override {
    if (is_swapped_) std::swap(a, b);
    share_among(ctx, threads_, batch_.count() * n_.count() * m_parts_,
                [&](int64_t begin, int64_t end, int worker) {
                  const auto run =
                      is_small_ ? &PackedProduct::run_items : &PackedProduct::run_tasks;
                  (this->*run)(begin, end, a, b, c, scratch + worker * (b_bytes_ + a_bytes_));
                });
  }

 private:
  void cut_into_boxes(const MatrixAxes& axes) {
    const int64_t m = size_of(axes.m);
    const int64_t n = size_of(axes.n);
    int64_t budget =
        (m <= few_rows ? few_rows_b_bytes : packed_b_bytes) / (vector_.element_size * parts_);
    // If b and c are innermost along different axes of the columns, a box must be long in both.
    const bool is_crossed =
        has_unit(axes.n, &Axis::b, vector_) && axes.n[0].b != vector_.element_size;
    if (is_crossed && size_of(axes.k) > 96) budget += budget / 2;
    batch_ = Tiling(axes.batch, Tiling::Goal{});

    // Few columns leave room for a greater depth.
    int64_t depth = usual_depth_bytes / vector_.element_size;
    depth = std::clamp(budget / std::max(n, vector_.lanes()) / 2, depth, 2 * depth);
    if (m <= few_rows && !has_unit(axes.k, &Axis::b, vector_)) {
      depth = std::min(depth, few_rows_depth);
    }
    k_ = Tiling(axes.k, {depth, vector_.lanes(), double(m), double(n)});

    int64_t width = std::min(budget / size_of(k_.shape(0)), 256 * vector_.lanes());
    const bool is_deep = k_.count() > 1;
    const auto is_balanced = [&](int64_t tasks) {
      return tasks % threads_ == 0 || tasks >= 8 * threads_;
    };
    // Threads that share columns each pack them, so they take columns of their own if they can.
    if (!is_balanced(batch_.count() * divide_up(n, width)) && (is_deep ? 2 * n >= m : n >= m)) {
      width = divide_up(n, round_up(divide_up(n, width), threads_));
    }
    n_ = Tiling(axes.n, {.volume = width,
                         .granule = 2 * vector_.lanes(),
                         .b = double(size_of(axes.k)),
                         .c = double(m)});

    for (const Axis& axis : axes.batch) {
      const auto is_outside = [&](const Axis& column) {
        return distance(column.b) > distance(axis.b);
      };
      if (m > few_rows || std::ranges::none_of(axes.n, is_outside)) break;
      inner_batch_ *= axis.size;
    }

    const bool splits_rows =
        !is_balanced(batch_.count() * n_.count()) || (!is_deep && threads_ > 1);
    int64_t height =
        std::clamp<int64_t>(a_box_bytes / vector_.element_size / size_of(k_.shape(0)), 24, 192);
    if (splits_rows) height = divide_up(m, round_up(divide_up(m, height), threads_));
    m_ = Tiling(axes.m, {.volume = height,
                         .granule = row_granule,
                         .a = double(size_of(axes.k)),
                         .c = 2 * double(n)});
    if (!is_balanced(batch_.count() * n_.count())) {
      m_parts_ = is_deep ? std::min<int64_t>(m_.count(), threads_) : m_.count();
    }
  }

  PackedLayout layout_of(const Tiling& free, Side side, int64_t depth_step) const {
    const int64_t depth = size_of(k_.shape(0));
    // An odd number of cache lines, so that the columns spread over the cache's sets.
    const int64_t column_stride = (divide_up(depth * depth_step, cache_line) | 1) * cache_line;
    const bool may_scatter = side == &Axis::a || depth >= 128;
    // Columns may overlap only if c is written once.
    return {vector_, count_lane_axes(free.shape(0), side, vector_, may_scatter), depth_step,
            column_stride, side == &Axis::b && k_.count() == 1};
  }

  std::vector<Packing> packings_of(const Tiling& free, Side side,
                                   const PackedLayout& layout) const {
    std::vector<Packing> packings;
    packings.reserve(free.shape_count() * k_.shape_count());
    for (int i = 0; i < free.shape_count() * k_.shape_count(); ++i) {
      packings.push_back(
          layout.packing(free.shape(i / k_.shape_count()), k_.shape(i % k_.shape_count()), side));
    }
    return packings;
  }

  std::vector<Footprint> footprints_of(const Tiling& free, Side side) const {
    std::vector<Footprint> footprints;
    for (int i = 0; i < free.shape_count() * k_.shape_count(); ++i) {
      Axes box = free.shape(i / k_.shape_count());
      std::ranges::copy(k_.shape(i % k_.shape_count()), std::back_inserter(box));
      footprints.emplace_back(box, side, vector_.element_size);
    }
    return footprints;
  }

  void plan_b() {
    const PackedLayout layout = layout_of(n_, &Axis::b, vector_.size * parts_);
    column_stride_ = layout.column_stride;
    b_bytes_ = layout.column_count(n_.shape(0)) * column_stride_;
    b_packings_ = packings_of(n_, &Axis::b, layout);
    for (int i = 0; i < n_.shape_count(); ++i) {
      columns_.push_back(layout.columns_in_result(n_.shape(i), lane_table_));
    }
  }

  void plan_a() {
    const PackedLayout layout = layout_of(m_, &Axis::a, vector_.size);
    if (packs_a_) {
      a_bytes_ = layout.column_count(m_.shape(0)) * layout.column_stride;
      a_packings_ = packings_of(m_, &Axis::a, layout);
    }
    for (int i = 0; i < m_.shape_count(); ++i) {
      const Axes box = m_.shape(i);
      const auto in_a = packs_a_ ? layout.packed_offsets(box) : offsets_of(box, &Axis::a);
      const auto in_c = offsets_of(box, &Axis::c);
      std::vector<Row>& rows = rows_.emplace_back();
      for (size_t row = 0; row < in_a.size(); ++row) rows.push_back({in_a[row], in_c[row]});
    }
    for (int i = 0; i < k_.shape_count(); ++i) {
      Axes box = packs_a_ ? Axes{{size_of(k_.shape(i)), vector_.size}} : k_.shape(i);
      box.insert(box.begin(), {parts_, vector_.element_size / parts_});
      depths_.push_back(offsets_of(box, &Axis::a));
    }
  }

  // One box of rows, depth and columns. A task is some boxes of rows, at every depth, with one box
  // of columns and one item of the batch.
  struct Block {
    int64_t task = 0;
    int64_t end_task = 0;  // neighbours that have the same columns are run as one
    int64_t first_row_box = 0;
    int64_t end_row_box = 0;
    int64_t row_box = 0;
    int64_t depth_box = 0;
    Tiling::Box item;
    Tiling::Box columns;
    Tiling::Box depth;
    Tiling::Box rows;

    int64_t a() const { return item.a + rows.a + depth.a; }
    int64_t b() const { return item.b + columns.b + depth.b; }
    int64_t c() const { return item.c + rows.c + columns.c; }
  };

  Block first_block(int64_t task, int64_t end) const {
    Block block{.task = task};
    if (task == end) return block;
    const int64_t part = task % m_parts_;
    block.end_task = std::min(end, task - part + m_parts_);
    block.row_box = block.first_row_box = part * m_.count() / m_parts_;
    block.end_row_box = (part + block.end_task - task) * m_.count() / m_parts_;
    const int64_t place = task / m_parts_;
    block.item =
        batch_.box(place / inner_batch_ / n_.count() * inner_batch_ + place % inner_batch_);
    block.columns = n_.box(place / inner_batch_ % n_.count());
    block.depth = k_.box(0);
    block.rows = m_.box(block.row_box);
    return block;
  }

  // The first block that needs another box of b.
  Block after_rows(Block block, int64_t end) const {
    if (++block.depth_box == k_.count()) return first_block(block.end_task, end);
    block.depth = k_.box(block.depth_box);
    block.rows = m_.box(block.row_box = block.first_row_box);
    return block;
  }

  // For matrices so small that keeping track of blocks would take longer than multiplying them.
  void run_items(int64_t begin, int64_t end, const std::byte* a, const std::byte* b, std::byte* c,
                 std::byte* packed_b) const {
    const Product product{rows_[0],           depths_[0],     columns_[0],
                          lane_table_.data(), column_stride_, vector_.element_size};
    Prefetcher idle;
    for (int64_t i = begin; i < end; ++i) {
      const Tiling::Box item = batch_.box(i);
      kernels_.pack(b_packings_[0], b + item.b, packed_b);
      if (parts_ == 2) kernels_.spread_complex(product, packed_b, conjugate_a_, conjugate_b_);
      kernels_.multiply(product, a + item.a, packed_b, c + item.c, idle);
    }
  }

  void run_tasks(int64_t begin, int64_t end, const std::byte* a, const std::byte* b, std::byte* c,
                 std::byte* scratch) const {
    std::byte* const packed_b = scratch;
    std::byte* const packed_a = scratch + b_bytes_;
    Product product{.lane_table = lane_table_.data(),
                    .column_stride = column_stride_,
                    .element_size = vector_.element_size};
    const auto index = [&](const Tiling::Box& free, const Block& block) {
      return free.shape * k_.shape_count() + block.depth.shape;
    };
    for (Block block = first_block(begin, end); block.task < end;) {
      product.columns = columns_[block.columns.shape];
      product.depth = depths_[block.depth.shape];
      product.accumulates = block.depth_box > 0;
      kernels_.pack(b_packings_[index(block.columns, block)], b + block.b(), packed_b);
      if (parts_ == 2) kernels_.spread_complex(product, packed_b, conjugate_a_, conjugate_b_);

      const Block after = after_rows(block, end);
      for (bool is_last = false; !is_last;) {
        is_last = block.row_box + 1 == block.end_row_box;
        Block next = is_last ? after : block;
        if (!is_last) next.rows = m_.box(++next.row_box);

        Prefetcher prefetcher;
        if (!b_footprints_.empty() && after.task < end) {
          prefetcher.add(b + after.b(), b_footprints_[index(after.columns, after)],
                         block.row_box - block.first_row_box,
                         block.end_row_box - block.first_row_box);
        }
        if (!a_footprints_.empty() && next.task < end && next.a() != block.a()) {
          prefetcher.add(a + next.a(), a_footprints_[index(next.rows, next)]);
        }
        product.rows = rows_[block.rows.shape];
        product.next_rows = rows_[next.rows.shape];
        product.next_c = fetches_c_ ? c + next.c() : nullptr;
        if (packs_a_) kernels_.pack(a_packings_[index(block.rows, block)], a + block.a(), packed_a);
        kernels_.multiply(product, packs_a_ ? packed_a : a + block.a(), packed_b, c + block.c(),
                          prefetcher);
        block = next;
      }
    }
  }

  ProductKernels kernels_;
  VectorShape vector_;
  int64_t parts_;
  bool is_swapped_;
  bool conjugate_a_;
  bool conjugate_b_;
  int threads_;
  // Rows that lie side by side are packed, or each step in depth would touch a new cache line.
  bool packs_a_ = false;
  bool fetches_c_ = false;
  bool is_small_ = false;

  Tiling batch_;
  Tiling m_;
  Tiling n_;
  Tiling k_;
  int64_t m_parts_ = 1;
  // So many items of the batch lie between neighbouring columns, and take turns within a box.
  int64_t inner_batch_ = 1;
  int64_t a_bytes_ = 0;
  int64_t b_bytes_ = 0;
  int64_t column_stride_ = 0;

  // By the shape of a box; packings by those of the free axes and then of the depth.
  std::vector<std::vector<Row>> rows_;
  std::vector<std::vector<Lanes>> columns_;
  std::vector<std::vector<int64_t>> depths_;
  std::vector<Packing> a_packings_;
  std::vector<Packing> b_packings_;
  std::vector<Footprint> a_footprints_;  // none for a tensor that stays in the cache
  std::vector<Footprint> b_footprints_;
  std::vector<int64_t> lane_table_;
};

}  // namespace

StepPointer make_packed_product(const Contraction& step, DType dtype, int threads) {
  const VectorShape vector{static_cast<int64_t>(dtype.size()), product_kernels(dtype).vector_size};
  const auto cost = [&](const Contraction& each) {
    return estimate(MatrixAxes(in_bytes(each.axes, vector.element_size)), vector);
  };
  const Contraction other = step.swapped();
  const bool swaps = cost(other) < cost(step);
  return std::make_unique<PackedProduct>(swaps ? other : step, swaps, dtype, threads);
}

}  // namespace opdock::cpu
