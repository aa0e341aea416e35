// A contraction as a batch of matrix products whose rows, columns and depth are groups of axes.
//
// A box of b is packed into vectors that stay in the second-level cache. Strips of a's rows then
// pass over it, and each tile of the result is written straight to its place in c. Elements of a
// are broadcast one by one, so a can be read where it lies, through tables of offsets.
//
// The 16-bit floats are widened as they are packed, and then a is packed too. But if the processor
// has a dot product of bfloat16s, two steps in depth are packed into each lane and count as one.
// Rows of a that hold such pairs already are then read where they lie.
//
// A constant b is packed whole, at the first call, and its boxes are then read from that form.
#include <algorithm>
#include <optional>
#include <utility>

#include "cpu/contraction/microkernels.h"
#include "cpu/contraction/packed_matrix.h"
#include "cpu/contraction/packing.h"
#include "cpu/contraction/steps.h"

namespace opdock::cpu {
namespace {

// The boxes of a and b, and the next ones, which are being fetched, share a second-level cache of
// 512 KiB, the smallest in use.
constexpr int64_t packed_b_bytes = 144 << 10;
constexpr int64_t a_box_bytes = 72 << 10;
// A 16-bit a is packed again for each box of b, which should therefore be wide. Processors with
// vectors of 64 bytes have 1 MiB or more.
constexpr int64_t wide_b_bytes = 384 << 10;
// With so few rows the time goes into reading b, which smaller and shallower boxes do faster.
constexpr int64_t few_rows = 12;
constexpr int64_t few_rows_b_bytes = 64 << 10;
constexpr int64_t few_rows_depth = 64;
// Of one row of a: a strip of rows stays in the first-level cache.
constexpr int64_t usual_depth_bytes = 1280;
// The partial sums of a 16-bit result, for each thread.
constexpr int64_t most_sums_bytes = 1 << 20;
// Suits tiles of 4 and of 6 rows, and vectors of 8.
constexpr int64_t row_granule = 24;

bool has_unit(const Axes& axes, Side side, const Axis& unit) {
  return std::ranges::count(axes, unit.*side, side) > 0;
}

// Roughly the cycles for each element of the result, if n fills the lanes.
double estimate(const MatrixAxes& axes, const Axis& unit, VectorShape vector) {
  const auto m = static_cast<double>(size_of(axes.m));
  const auto n = static_cast<double>(size_of(axes.n));
  const auto k = static_cast<double>(size_of(axes.k));
  const auto lanes = static_cast<double>(vector.lanes());
  const double padding = static_cast<double>(round_up(size_of(axes.n), vector.lanes())) / n;
  const double arithmetic = k * padding / lanes * (n <= lanes ? 1.2 : 0.5) * std::max(1.0, 3 / m);

  const bool scatters = !has_unit(axes.n, &Axis::c, unit);
  Axes by_c = axes.n;
  sort_by(by_c, scatters ? &Axis::b : &Axis::c);
  const bool is_copied = !by_c.empty() && by_c[0].b == unit.b;
  const bool is_transposed = has_unit(axes.n, &Axis::b, unit) || has_unit(axes.k, &Axis::b, unit);
  const double pack_b = (is_copied ? 1.5 : is_transposed ? 3 : lanes) / lanes * k * padding / m;
  const double pack_a = has_unit(axes.k, &Axis::a, unit) ? 0 : 1.5 / lanes * k / std::min(n, 192.0);
  return arithmetic + pack_a + pack_b + (scatters ? 2.5 * std::max(1.0, k / 384) : 0);
}

// How many of the box's first axes share the lanes. More waste less on padding, but their vectors
// may have to be gathered or scattered.
size_t count_lane_axes(const Axes& box, Side side, const Axis& unit, VectorShape vector,
                       bool may_scatter) {
  size_t count = box.empty() ? 0 : 1;
  for (; count < box.size(); ++count) {
    const int64_t size = size_of(std::span(box).first(count));
    const double waste = 1 - static_cast<double>(size) / round_up(size, vector.lanes());
    const Axis& next = box[count];
    const bool is_transposed_along = next.*side == unit.*side;
    const bool continues_in_c = next.c == box[count - 1].c * box[count - 1].size;
    if (waste <= (is_transposed_along || !(continues_in_c || may_scatter) ? 0.5 : 0.04)) break;
  }
  return count;
}

bool lie_in_pairs(std::span<const Lanes> columns, VectorShape vector) {
  for (size_t i = 0; i < columns.size(); ++i) {
    const bool is_whole = columns[i].is_contiguous() && columns[i].count == vector.lanes();
    if (!is_whole || (i % 2 == 1 && columns[i].offset != columns[i - 1].offset + vector.size)) {
      return false;
    }
  }
  return columns.size() % 2 == 0;
}

class PackedProduct : public FusingStep {
 public:
  PackedProduct(const Contraction& step, bool is_swapped, StepTypes types, int threads)
      : kernels_(product_kernels(types.sum())),
        pack_a_(pack_kernel(types.a)),
        pack_b_(pack_kernel(types.b)),
        vector_(vector_of(types.sum())),
        unit_(unit_of(types)),
        c_dtype_(types.c),
        parts_(types.a.is_complex() ? 2 : 1),
        is_swapped_(is_swapped),
        conjugate_a_(step.conjugate_a),
        conjugate_b_(step.conjugate_b),
        threads_(threads) {
    MatrixAxes axes(in_bytes(step.axes, unit_));
    if (types.a == dtype_of<BFloat16>() && types.b == types.a) pair_up(axes.k);
    if (step.is_b_constant) read_packed_form(axes.n[0], axes.k[0], types.b);
    has_rows_in_lanes_ = has_unit(axes.m, &Axis::a, unit_) && size_of(axes.m) >= vector_.lanes() &&
                         (size_of(axes.k) > 16 || is_narrow(types.a));
    const bool has_runs_of_pairs = pairs_ != nullptr && pair_.a == 2 && axes.k.size() == 1;
    packs_a_ = has_rows_in_lanes_ || (is_narrow(types.a) && !has_runs_of_pairs);
    std::ranges::stable_sort(axes.batch, {}, least_distance);
    sort_by(axes.m, has_rows_in_lanes_ || size_of(axes.k) > size_of(axes.n) ? &Axis::a : &Axis::c);
    sort_by(axes.n, has_unit(axes.n, &Axis::c, unit_) ? &Axis::c : &Axis::b);
    sort_by(axes.k, has_rows_in_lanes_ ? &Axis::b : &Axis::a);
    has_wide_boxes_ = is_narrow(types.a) && vector_.size == 64;
    has_runs_in_c_ = axes.n.size() == 1 && axes.n[0].c == unit_.c;
    cut_into_boxes(axes);
    plan_b();
    plan_a();
    if (is_narrow(c_dtype_)) plan_sums();
    is_small_ = m_.count() * n_.count() * k_.count() == 1 && !has_rows_in_lanes_ && !constant_ &&
                step.multiply_adds() / batch_.count() <= 32 * 32 * 32;
    const auto is_large = [&](Side side) {
      return step.elements(side) * unit_of(types).*side > packed_b_bytes / 2;
    };
    if (is_large(&Axis::a)) a_footprints_ = footprints_of(m_, &Axis::a);
    if (is_large(&Axis::b)) b_footprints_ = footprints_of(n_, &Axis::b);
    fetches_c_ = is_large(&Axis::c);
  }

  std::string name() const override {
    return text(pairs_ != nullptr ? "packed pairs" : "packed", constant_ ? ", constant" : "");
  }
  int64_t scratch_bytes() const override { return threads_ * (b_bytes_ + a_bytes_ + sums_bytes_); }
  bool takes_epilogue() const override { return has_runs_in_c_; }

  const std::byte* find_constant(const Context& ctx, const TensorView& b) const override {
    return constant_ ? constant_->find(ctx, b) : StepKernel::find_constant(ctx, b);
  }

  void run_with(const Context& ctx, const std::byte* a, const std::byte* b, std::byte* c,
                std::byte* scratch, const Epilogue* epilogue) const override {
    if (is_swapped_) std::swap(a, b);
    share_among(ctx, threads_, batch_.count() * n_.count() * m_parts_,
                [&](int64_t begin, int64_t end, int worker) {
                  std::byte* const own = scratch + worker * (b_bytes_ + a_bytes_ + sums_bytes_);
                  const auto run =
                      is_small_ ? &PackedProduct::run_items : &PackedProduct::run_tasks;
                  (this->*run)(begin, end, a, b, c, own, epilogue);
                });
  }

 private:
  // Takes the two bfloat16s of a lane from an axis of the depth, which is left half as long.
  void pair_up(Axes& depth) {
    const auto rank = [](const Axis& axis) {
      return std::pair(axis.size % 2, least_distance(axis));
    };
    const auto axis = std::ranges::min_element(depth, {}, rank);
    if (size_of(depth) < 8 || axis->size % 2 != 0 || pair_kernels() == nullptr) return;
    pairs_ = pair_kernels();
    pair_ = *axis;
    *axis = {pair_.size / 2, 2 * pair_.a, 2 * pair_.b, 0};
    if (axis->size == 1) depth.erase(axis);
    for (const auto& [side, pack] :
         {std::pair(&Axis::a, &pack_a_), std::pair(&Axis::b, &pack_b_)}) {
      const ElementPacker packer = ElementPacker::of_pairs(pair_.*side);
      *pack = packer.pack;
      unit_.*side = packer.element_size;
    }
  }

  // Gives b the strides of its packed form, so that a box's offset is one in that form. Boxes start
  // at whole vectors.
  void read_packed_form(Axis& columns, Axis& depth, DType dtype) {
    constant_.emplace(columns, depth, pair_.b, dtype);
    if (is_narrow(dtype) && pairs_ == nullptr) widen_b_.emplace(dtype, dtype_of<float>());
    columns.b = constant_->run_stride() / vector_.lanes();
    depth.b = constant_->step_bytes();
  }

  void cut_into_boxes(const MatrixAxes& axes) {
    const int64_t m = size_of(axes.m);
    const int64_t n = size_of(axes.n);
    // With vectors of 64 bytes, a plain product's boxes can be whole tiles of four vectors.
    const bool is_plain = vector_.size == 64 && !has_wide_boxes_ && parts_ == 1 && m > few_rows &&
                          axes.batch.empty() && axes.n.size() == 1 && axes.k.size() == 1;
    int64_t budget = (m <= few_rows     ? few_rows_b_bytes
                      : has_wide_boxes_ ? wide_b_bytes
                      : is_plain        ? 2 * packed_b_bytes
                                        : packed_b_bytes) /
                     (vector_.element_size * parts_);
    // If b and c are innermost along different axes of the columns, a box must be long in both.
    const bool is_crossed = has_unit(axes.n, &Axis::b, unit_) && axes.n[0].b != unit_.b;
    if (is_crossed && !has_wide_boxes_ && !is_plain && size_of(axes.k) > 96) budget += budget / 2;
    batch_ = Tiling(axes.batch, Tiling::Goal{});

    // Few columns leave room for a greater depth.
    int64_t depth = usual_depth_bytes / vector_.element_size;
    depth = std::clamp(budget / std::max(n, vector_.lanes()) / 2, depth, 2 * depth);
    if (m <= few_rows && !constant_ && !has_unit(axes.k, &Axis::b, unit_)) {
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
    n_ = Tiling(axes.n,
                {.volume = width,
                 .granule = (is_plain && n >= 16 * vector_.lanes() ? 4 : 2) * vector_.lanes(),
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
    const bool may_scatter = side == &Axis::a || depth >= 128;
    // Columns may overlap only if c is written once, and straight from the registers.
    return {vector_,
            count_lane_axes(free.shape(0), side, unit_, vector_, may_scatter),
            depth_step,
            spread(depth * depth_step),
            side == &Axis::b && k_.count() == 1 && !is_narrow(c_dtype_) && !constant_,
            unit_};
  }

  std::vector<Packing> packings_of(const Tiling& free, Side side, const PackedLayout& layout,
                                   bool has_depth_in_lanes) const {
    std::vector<Packing> packings;
    packings.reserve(free.shape_count() * k_.shape_count());
    for (int i = 0; i < free.shape_count() * k_.shape_count(); ++i) {
      Axes in_lanes = free.shape(i / k_.shape_count());
      Axes across = k_.shape(i % k_.shape_count());
      if (has_depth_in_lanes) std::swap(in_lanes, across);
      packings.push_back(layout.packing(in_lanes, across, side));
      packings.back().pair_stride = pair_.*side;
    }
    return packings;
  }

  std::vector<Footprint> footprints_of(const Tiling& free, Side side) const {
    std::vector<Footprint> footprints;
    for (int i = 0; i < free.shape_count() * k_.shape_count(); ++i) {
      Axes box = free.shape(i / k_.shape_count());
      std::ranges::copy(k_.shape(i % k_.shape_count()), std::back_inserter(box));
      if (constant_ && side == &Axis::b) {
        box[0] = {divide_up(box[0].size, vector_.lanes()), 0, constant_->run_stride()};
        footprints.emplace_back(box, side, constant_->step_bytes());
        continue;
      }
      if (pairs_ != nullptr) box.push_back({2, pair_.a, pair_.b, 0});
      footprints.emplace_back(box, side, pairs_ != nullptr ? 2 : unit_.*side);
    }
    return footprints;
  }

  void plan_b() {
    const PackedLayout layout = layout_of(n_, &Axis::b, vector_.size * parts_);
    const bool is_read_in_place = constant_ && !widen_b_;
    column_stride_ = is_read_in_place ? constant_->run_stride() : layout.column_stride;
    if (!is_read_in_place) b_bytes_ = layout.column_count(n_.shape(0)) * column_stride_;
    if (!constant_) b_packings_ = packings_of(n_, &Axis::b, layout, false);
    for (int i = 0; i < n_.shape_count(); ++i) {
      columns_.push_back(layout.columns_in_result(n_.shape(i), lane_table_));
      widths_.push_back(size_of(n_.shape(i)));
      have_column_pairs_.push_back(lie_in_pairs(columns_.back(), vector_.in_memory(unit_.c)));
    }
  }

  void plan_a() {
    const bool has_depth_in_lanes = packs_a_ && !has_rows_in_lanes_;
    const Axes deepest = k_.shape(0);
    const PackedLayout layout =
        has_depth_in_lanes
            ? PackedLayout::of_rows(vector_, deepest,
                                    count_lane_axes(deepest, &Axis::a, unit_, vector_, true), unit_)
            : layout_of(m_, &Axis::a, vector_.size);
    if (packs_a_) a_packings_ = packings_of(m_, &Axis::a, layout, has_depth_in_lanes);
    a_run_stride_ = has_depth_in_lanes ? layout.depth_step : layout.column_stride;
    const auto offsets_in_a = [&](const Axes& box, bool is_in_lanes) {
      if (is_in_lanes) return layout.packed_offsets(box);
      return offsets_of(packs_a_ ? Axes{{size_of(box), layout.depth_step}} : box, &Axis::a);
    };
    for (int i = 0; i < m_.shape_count(); ++i) {
      const Axes box = m_.shape(i);
      const auto in_a = offsets_in_a(box, has_rows_in_lanes_);
      const auto in_c = offsets_of(box, &Axis::c);
      std::vector<Row>& rows = rows_.emplace_back();
      for (size_t row = 0; row < in_a.size(); ++row) rows.push_back({in_a[row], in_c[row]});
      a_runs_.push_back(has_rows_in_lanes_ ? layout.column_count(box) : size_of(box));
    }
    for (int i = 0; i < k_.shape_count(); ++i) {
      const Axes box = k_.shape(i);
      std::vector<int64_t>& offsets = depths_.emplace_back();
      for (const int64_t offset : offsets_in_a(box, has_depth_in_lanes)) {
        offsets.push_back(offset);
        if (parts_ == 2) offsets.push_back(offset + vector_.element_size / 2);
      }
      a_run_bytes_.push_back((has_depth_in_lanes ? layout.column_count(box) : size_of(box)) *
                             vector_.size);
    }
    if (packs_a_) a_bytes_ = a_runs_[0] * a_run_stride_;
  }

  // With several boxes in depth, a task keeps the sums of all its rows, and so may not have many.
  void plan_sums() {
    const int64_t row_bytes = std::ssize(columns_[0]) * vector_.size;
    if (k_.count() == 1) {
      sums_bytes_ = spread(Product::tallest_strip * row_bytes);
      return;
    }
    box_sums_bytes_ = round_up(std::ssize(rows_[0]) * row_bytes, cache_line);
    const int64_t parts = divide_up(m_.count() * box_sums_bytes_, most_sums_bytes);
    m_parts_ = std::min(m_.count(), round_up(parts, m_parts_));
    sums_bytes_ = divide_up(m_.count(), m_parts_) * box_sums_bytes_;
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
    block.end_task = box_sums_bytes_ > 0 ? task + 1 : std::min(end, task - part + m_parts_);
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

  // What is the same for all blocks, and the rest as for the first.
  Product first_product(std::byte* scratch, const Epilogue* epilogue) const {
    return {.rows = rows_[0],
            .depth = depths_[0],
            .columns = columns_[0],
            .lane_table = lane_table_.data(),
            .column_stride = column_stride_,
            .element_size = vector_.element_size,
            .sums = sums_bytes_ > 0 ? scratch + b_bytes_ + a_bytes_ : nullptr,
            .c_dtype = c_dtype_,
            .is_last = true,
            .has_column_pairs = have_column_pairs_[0],
            .epilogue = epilogue,
            .width = widths_[0]};
  }

  struct BoxOfB {
    const std::byte* vectors;
    Exponents exponents{};  // known only for pairs
  };

  BoxOfB pack_b(const Packing& packing, const Product& product, const std::byte* b,
                std::byte* packed) const {
    pack_b_(packing, b, packed);
    if (parts_ == 2) kernels_.spread_complex(product, packed, conjugate_a_, conjugate_b_);
    if (pairs_ == nullptr) return {packed};
    return {packed, pairs_->scan(packed, std::ssize(product.columns), column_stride_,
                                 std::ssize(product.depth) * vector_.size)};
  }

  BoxOfB find_b(const Product& product, const std::byte* form, int64_t offset,
                std::byte* widened) const {
    const int64_t runs = std::ssize(product.columns);
    if (pairs_ != nullptr) return {form + offset, constant_->exponents(form, offset, runs)};
    if (!widen_b_) return {form + offset};
    for (int64_t run = 0; run < runs; ++run) {
      (*widen_b_)(form + offset + run * constant_->run_stride(), widened + run * column_stride_,
                  std::ssize(product.depth) * vector_.lanes());
    }
    return {widened};
  }

  // The shapes are those of the boxes.
  void multiply(Product& product, int rows_shape, int depth_shape, const std::byte* a, BoxOfB b,
                std::byte* c, std::byte* scratch, Prefetcher& prefetcher) const {
    if (packs_a_) {
      pack_a_(a_packings_[rows_shape * k_.shape_count() + depth_shape], a, scratch + b_bytes_);
      a = scratch + b_bytes_;
    }
    if (pairs_ == nullptr) return kernels_.multiply(product, a, b.vectors, c, prefetcher);
    const Exponents of_a =
        packs_a_ ? pairs_->scan(a, a_runs_[rows_shape], a_run_stride_, a_run_bytes_[depth_shape])
                 : pairs_->scan_rows(a, product.rows, std::ssize(product.depth) * unit_.a);
    product.least_trusted_sum = least_trusted_sum(of_a, b.exponents, 2 * product.depth.size());
    pairs_->multiply(product, a, b.vectors, c, prefetcher);
  }

  // For matrices so small that keeping track of blocks would take longer than multiplying them.
  void run_items(int64_t begin, int64_t end, const std::byte* a, const std::byte* b, std::byte* c,
                 std::byte* scratch, const Epilogue* epilogue) const {
    Product product = first_product(scratch, epilogue);
    Prefetcher idle;
    for (int64_t i = begin; i < end; ++i) {
      const Tiling::Box item = batch_.box(i);
      const BoxOfB box = pack_b(b_packings_[0], product, b + item.b, scratch);
      multiply(product, 0, 0, a + item.a, box, c + item.c, scratch, idle);
    }
  }

  void run_tasks(int64_t begin, int64_t end, const std::byte* a, const std::byte* b, std::byte* c,
                 std::byte* scratch, const Epilogue* epilogue) const {
    Product product = first_product(scratch, epilogue);
    std::byte* const sums = product.sums;
    const auto index = [&](const Tiling::Box& free, const Block& block) {
      return free.shape * k_.shape_count() + block.depth.shape;
    };
    for (Block block = first_block(begin, end); block.task < end;) {
      product.columns = columns_[block.columns.shape];
      product.depth = depths_[block.depth.shape];
      product.accumulates = block.depth_box > 0;
      product.is_last = block.depth_box + 1 == k_.count();
      product.width = widths_[block.columns.shape];
      product.has_column_pairs = have_column_pairs_[block.columns.shape];
      const BoxOfB box = constant_ ? find_b(product, b, block.b(), scratch)
                                   : pack_b(b_packings_[index(block.columns, block)], product,
                                            b + block.b(), scratch);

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
        product.next_c =
            fetches_c_ && (sums == nullptr || product.is_last) ? c + next.c() : nullptr;
        product.sums = sums + (block.row_box - block.first_row_box) * box_sums_bytes_;
        multiply(product, block.rows.shape, block.depth.shape, a + block.a(), box, c + block.c(),
                 scratch, prefetcher);
        block = next;
      }
    }
  }

  ProductKernels kernels_;
  const PairKernels* pairs_ = nullptr;
  std::optional<PackedMatrix> constant_;
  std::optional<Converter> widen_b_;  // for a constant whose form keeps 16-bit floats
  Pack pack_a_;
  Pack pack_b_;
  VectorShape vector_;
  Axis unit_;
  Axis pair_;  // the strides between the two bfloat16s of a lane
  DType c_dtype_;
  int64_t parts_;
  bool is_swapped_;
  bool conjugate_a_;
  bool conjugate_b_;
  int threads_;
  // Rows that lie side by side are packed, or each step in depth would touch a new cache line.
  bool has_rows_in_lanes_ = false;
  bool packs_a_ = false;
  bool has_wide_boxes_ = false;
  bool has_runs_in_c_ = false;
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
  int64_t sums_bytes_ = 0;
  int64_t box_sums_bytes_ = 0;  // zero unless sums are kept from one box in depth to the next
  int64_t column_stride_ = 0;
  int64_t a_run_stride_ = 0;

  // By the shape of a box; packings by those of the free axes and then of the depth.
  std::vector<std::vector<Row>> rows_;
  std::vector<std::vector<Lanes>> columns_;
  std::vector<std::vector<int64_t>> depths_;
  std::vector<int64_t> widths_;
  std::vector<bool> have_column_pairs_;
  std::vector<int64_t> a_runs_;  // a packed box of a is so many runs of vectors
  std::vector<int64_t> a_run_bytes_;
  std::vector<Packing> a_packings_;
  std::vector<Packing> b_packings_;
  std::vector<Footprint> a_footprints_;  // none for a tensor that stays in the cache
  std::vector<Footprint> b_footprints_;
  std::vector<int64_t> lane_table_;
};

}  // namespace

StepPointer make_packed_product(const Contraction& step, StepTypes types, int threads) {
  const auto cost = [&](const Contraction& each, const Axis& unit) {
    return estimate(MatrixAxes(in_bytes(each.axes, unit)), unit, vector_of(types.sum()));
  };
  const Contraction other = step.swapped();
  if (!step.is_b_constant && cost(other, unit_of(types.swapped())) < cost(step, unit_of(types))) {
    return std::make_unique<PackedProduct>(other, true, types.swapped(), threads);
  }
  return std::make_unique<PackedProduct>(step, false, types, threads);
}

}  // namespace opdock::cpu
