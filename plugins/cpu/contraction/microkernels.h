// The inner loops, which are compiled for each instruction set, and the plain data that drives
// them. All offsets and strides here count bytes, so the code that plans them is the same for every
// dtype.
#pragma once

#include <opdock/dtype.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cpu/contraction/prefetch.h"

namespace opdock::cpu {

// Where the lanes of one vector lie in a tensor.
struct Lanes {
  int64_t offset;  // of the first
  int32_t count;   // how many are in use
  // Below zero if they are neighbours. Otherwise a table has their offsets from the first, starting
  // at this entry; those of unused lanes are zero.
  int32_t table_entry;

  bool is_contiguous() const { return table_entry < 0; }
};

// A copy from a strided tensor to whole vectors.
struct Packing {
  struct Vector {
    Lanes source;
    int64_t target;
  };
  struct Loop {
    int64_t size;
    int64_t source;
    int64_t target;
  };

  std::vector<Vector> vectors;
  std::vector<int64_t> lane_table;
  // The vectors are copied at each position of these, innermost first. There is at least one. If it
  // runs along neighbours in the source, scattered lanes are transposed in registers.
  std::vector<Loop> loops;
  // So many steps of the innermost loop are taken for one vector before the next has its turn.
  int64_t chunk;
};

struct Row {
  int64_t a;
  int64_t c;
};

// A block of a real matrix product. `a` is read where it lies, an element at a time, and `b` has
// been packed: for each vector of columns, one vector for each step in depth.
struct Product {
  std::span<const Row> rows;
  std::span<const int64_t> depth;  // offsets in a
  std::span<const Lanes> columns;  // in c
  const int64_t* lane_table;
  int64_t column_stride;  // in b
  int64_t element_size;   // of c, which for complex numbers takes two lanes
  bool accumulates;
  // The first rows of the block that comes next, whose place in c is fetched ahead.
  std::span<const Row> next_rows;
  const std::byte* next_c;
};

struct ProductKernels {
  int64_t vector_size;
  void (*pack)(const Packing&, const std::byte* source, std::byte* target);
  void (*multiply)(const Product&, const std::byte* a, const std::byte* b, std::byte* c,
                   Prefetcher&);
  // Lets `multiply` serve complex numbers. b is packed with a free vector after each; this fills it
  // with i * b, which the imaginary parts of a then meet as a further step in depth.
  void (*spread_complex)(const Product&, std::byte* b, bool conjugate_a, bool conjugate_b);
};

// Three loops of a contraction that uses each element too few times to be worth packing.
struct Sweep {
  Axis lanes;  // innermost; kept or summed
  Axis depth;  // summed
  Axis rows;   // kept
  bool accumulates;
  bool conjugate_a;
  bool conjugate_b;
};

using SweepKernel = void (*)(const Sweep&, const std::byte* a, const std::byte* b, std::byte* c);

// The same small contraction of many items.
struct LaneBatch {
  static constexpr int64_t most_elements = 128;  // in an item of a or b

  struct Items {
    int64_t elements;  // that one item spans
    int64_t stride;
  };
  // Offsets into items that have been transposed, so that each element takes a vector.
  struct Term {
    int32_t a;
    int32_t b;
  };

  Items a;
  Items b;
  Items c;                  // with no gaps
  std::vector<Term> terms;  // equally many for each element of an item of c, in order
  bool conjugate_a;
  bool conjugate_b;
};

using LaneBatchKernel = void (*)(const LaneBatch&, const std::byte* a, const std::byte* b,
                                 std::byte* c, int64_t items);

// For this processor, and float32, float64, complex64 or complex128.
ProductKernels product_kernels(DType dtype);
SweepKernel sweep_kernel(DType dtype, const Axis& lanes, bool has_b);
LaneBatchKernel lane_batch_kernel(DType dtype, bool has_b);

}  // namespace opdock::cpu
