// The inner loops of matrix products: packing, and a tile of the result held in registers.
#include <algorithm>

#include "cpu/contraction/microkernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/contraction/product_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/contraction/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opdock::cpu::HWY_NAMESPACE {
namespace {

template <class E>
HWY_INLINE void pack_run(const Packing& packing, const Lanes lanes, const Packing::Loop run,
                         const std::byte* source, std::byte* target) {
  if (lanes.is_contiguous()) {
    if (lanes.count == E::lanes) {
      for (int64_t i = 0; i < run.size; ++i) {
        E::store(E::load(source + i * run.source), target + i * run.target);
      }
    } else {
      for (int64_t i = 0; i < run.size; ++i) {
        E::store(E::load_some(source + i * run.source, lanes.count), target + i * run.target);
      }
    }
    return;
  }
  const int64_t* const offsets = &packing.lane_table[lanes.table_entry];
  if (run.source == E::size && run.size >= E::per_block) {
    const std::byte* rows[E::lanes];
    for (int64_t lane = 0; lane < E::lanes; ++lane) rows[lane] = source + offsets[lane];
    return E::transpose_rows([&](int64_t lane) { return rows[lane]; }, run.size, target,
                             run.target);
  }
  for (int64_t i = 0; i < run.size; ++i, source += run.source, target += run.target) {
    for (int64_t lane = 0; lane < E::lanes; ++lane) {
      std::memcpy(target + lane * E::size, source + offsets[lane], E::size);
    }
  }
}

template <class E>
void pack_loops(const Packing& packing, size_t level, const std::byte* source, std::byte* target) {
  const Packing::Loop loop = packing.loops[level];
  if (level > 0) {
    for (int64_t i = 0; i < loop.size; ++i) {
      pack_loops<E>(packing, level - 1, source + i * loop.source, target + i * loop.target);
    }
    return;
  }
  for (int64_t at = 0; at < loop.size; at += packing.chunk) {
    const Packing::Loop run{std::min(packing.chunk, loop.size - at), loop.source, loop.target};
    for (const Packing::Vector& vector : packing.vectors) {
      pack_run<E>(packing, vector.source, run, source + vector.source.offset + at * loop.source,
                  target + vector.target + at * loop.target);
    }
  }
}

template <class E>
void pack(const Packing& packing, const std::byte* source, std::byte* target) {
  pack_loops<E>(packing, packing.loops.size() - 1, source, target);
}

template <class E>
void spread_complex(const Product& product, std::byte* b, bool conjugate_a, bool conjugate_b) {
  const auto signs = E::conjugator(conjugate_b);
  // i (x + iy) is -y + ix, and a conjugate a takes the negative of that.
  const auto turn = hn::Reverse2(E::tag, E::conjugator(true));
  const auto turn_signs = conjugate_a ? E::conjugator(true) : turn;
  for (size_t column = 0; column < product.columns.size(); ++column, b += product.column_stride) {
    for (size_t k = 0; k < product.depth.size(); k += 2) {
      std::byte* const at = b + k * E::vector_size;
      const auto value = E::conjugated(E::load(at), signs);
      E::store(value, at);
      E::store(hn::Xor(hn::Reverse2(E::tag, value), turn_signs), at + E::vector_size);
    }
  }
}

// For one vector of columns that is not whole and contiguous in c.
template <class E>
HWY_NOINLINE void store_irregular(const Product& product, const Lanes lanes,
                                  std::span<const Row> rows, const std::byte* sums, std::byte* c) {
  const int64_t parts = product.element_size / E::size;
  for (const Row& row : rows) {
    std::byte* const to = c + row.c + lanes.offset;
    if (lanes.is_contiguous()) {
      auto sum = E::load(sums);
      if (product.accumulates) sum = hn::Add(sum, E::load_some(to, lanes.count * parts));
      E::store_some(sum, to, lanes.count * parts);
    } else {
      for (int64_t i = 0; i < lanes.count * parts; ++i) {
        const int64_t lane = parts == 1 ? i : i / 2;
        auto& out = E::reals(to + product.lane_table[lanes.table_entry + lane])[i - lane * parts];
        out = product.accumulates ? out + E::reals(sums)[i] : E::reals(sums)[i];
      }
    }
    sums += E::vector_size;
  }
}

struct Strip {
  std::span<const Row> rows;
  const std::byte* a;
  const std::byte* b;
  std::byte* c;
  std::span<const Row> next_rows;
  const std::byte* next_c;
  size_t segment;  // steps in depth between turns of the prefetcher
};

// Up to `Height` rows times the vectors of columns from `first` on, `Width` at a time.
template <class E, int Height, int Width>
HWY_NOINLINE void multiply_strip(const Product& product, const Strip& strip, size_t first,
                                 Prefetcher& prefetcher) {
  const auto [rows, a, b, c, next_rows, next_c, segment] = strip;
  // A row that is missing repeats the last.
  const std::byte* a_rows[Height];
  std::byte* c_rows[Height];
  HWY_UNROLL(8)
  for (size_t i = 0; i < Height; ++i) {
    const Row row = rows[std::min(i, rows.size() - 1)];
    a_rows[i] = a + row.a;
    c_rows[i] = c + row.c;
  }
  const int64_t column_stride = product.column_stride;
  const bool accumulates = product.accumulates;
  const int64_t whole_count = product.element_size == E::size ? E::lanes : E::lanes / 2;

  for (; first + Width <= product.columns.size(); first += Width) {
    // A lone last column would have too few sums to hide the latency of a multiply-add.
    if (Width > 2 && first + Width + 1 == product.columns.size()) break;
    const Lanes* const columns = &product.columns[first];
    typename E::Vector sums[Width][Height];
    HWY_UNROLL(8)
    for (int i = 0; i < Height; ++i) {
      HWY_UNROLL(4)
      for (int j = 0; j < Width; ++j) sums[j][i] = hn::Zero(E::tag);
    }

    for (const Row& row : next_rows) {
      HWY_UNROLL(4)
      for (int j = 0; j < Width; j += divide_up(cache_line, E::vector_size)) {
        __builtin_prefetch(next_c + row.c + columns[j].offset, 1);
      }
    }

    const std::byte* from = b + first * column_stride;
    for (std::span<const int64_t> rest = product.depth; !rest.empty();) {
      prefetcher.step();
      const auto offsets = rest.first(std::min(segment, rest.size()));
      rest = rest.subspan(offsets.size());
      HWY_UNROLL(2)
      for (const int64_t offset : offsets) {
        typename E::Vector right[Width];
        HWY_UNROLL(4)
        for (int j = 0; j < Width; ++j) right[j] = E::load(from + j * column_stride);
        from += E::vector_size;
        HWY_UNROLL(8)
        for (int i = 0; i < Height; ++i) {
          const auto left = E::broadcast(a_rows[i] + offset);
          HWY_UNROLL(4)
          for (int j = 0; j < Width; ++j) sums[j][i] = hn::MulAdd(left, right[j], sums[j][i]);
        }
      }
    }

    HWY_ALIGN std::byte spilled[Width][Height * E::vector_size];
    unsigned irregular = 0;
    HWY_UNROLL(4)
    for (int j = 0; j < Width; ++j) {
      const Lanes lanes = columns[j];
      if (HWY_UNLIKELY(!lanes.is_contiguous() || lanes.count != whole_count)) {
        irregular |= 1U << j;
        HWY_UNROLL(8)
        for (int i = 0; i < Height; ++i) E::store(sums[j][i], spilled[j] + i * E::vector_size);
        continue;
      }
      // A repeated row has the same sums, and all are loaded before any is stored.
      if (accumulates) {
        HWY_UNROLL(8)
        for (int i = 0; i < Height; ++i) sums[j][i] += E::load(c_rows[i] + lanes.offset);
      }
      HWY_UNROLL(8)
      for (int i = 0; i < Height; ++i) E::store(sums[j][i], c_rows[i] + lanes.offset);
    }
    for (int j = 0; irregular != 0; ++j, irregular >>= 1) {
      if ((irregular & 1) != 0) store_irregular<E>(product, columns[j], rows, spilled[j], c);
    }
  }
  if constexpr (Width > 1) {
    if (first < product.columns.size()) {
      multiply_strip<E, Height, Width - 1>(product, strip, first, prefetcher);
    }
  }
}

// The tiles are the largest that leave registers for a vector of each column and for a broadcast.
template <class E>
void multiply(const Product& product, const std::byte* a, const std::byte* b, std::byte* c,
              Prefetcher& prefetcher) {
  constexpr bool has_32_registers = HWY_ARCH_X86 == 0 || HWY_TARGET <= HWY_AVX3;
  constexpr int tall_width = has_32_registers ? 4 : 2;
  constexpr int short_width = has_32_registers ? 4 : 3;
  const size_t columns = product.columns.size();
  const bool is_short = !has_32_registers && columns % 2 == 1 && columns % 3 == 0;
  const auto first_strip = [&](std::span<const Row> rows) {
    // Two strips of 4 rows are faster than one of 6 and one of 2.
    const bool is_last_two = rows.size() == 7 || rows.size() == 8;
    return rows.first(std::min<size_t>(is_short || is_last_two ? 4 : 6, rows.size()));
  };
  const int64_t segments = divide_up(std::ssize(product.depth), 32);
  size_t segment = product.depth.size();
  if (!prefetcher.is_idle()) {
    segment = round_up(divide_up(std::ssize(product.depth), segments), 2);
    prefetcher.pace(
        divide_up(std::ssize(product.rows) * std::ssize(product.columns), 6 * tall_width) *
        segments);
  }
  for (std::span<const Row> rest = product.rows; !rest.empty();) {
    const auto rows = first_strip(rest);
    rest = rest.subspan(rows.size());
    Strip strip{rows, a, b, c, {}, rest.empty() ? product.next_c : c, segment};
    if (product.next_c != nullptr)
      strip.next_rows = first_strip(rest.empty() ? product.next_rows : rest);
    if (rows.size() > 4) {
      multiply_strip<E, 6, tall_width>(product, strip, 0, prefetcher);
    } else if (rows.size() > 2) {
      multiply_strip<E, 4, short_width>(product, strip, 0, prefetcher);
    } else {
      multiply_strip<E, 2, 4>(product, strip, 0, prefetcher);
    }
  }
}

}  // namespace

ProductKernels select_product_kernels(DType dtype) {
  return visit_elements(dtype, []<class E>(E /*elements*/) {
    ProductKernels kernels{E::vector_size, pack<E>, multiply<Elements<typename E::Real, 1>>};
    if constexpr (E::parts == 2) kernels.spread_complex = spread_complex<E>;
    return kernels;
  });
}

}  // namespace opdock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::cpu {

HWY_EXPORT(select_product_kernels);

ProductKernels product_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(select_product_kernels)(dtype);
}

}  // namespace opdock::cpu
#endif
