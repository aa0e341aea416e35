// Stands in for those functions of cuBLASLt that need a GPU, and holds the plugin to the manual's
// terms. The real library makes the descriptors, and so checks the type of each attribute.
//
// EMULATED_CUBLASLT_REFUSES is the percentage of searches that find no algorithm.
#include <cublasLt.h>
#include <opdock/dtype.h>

#include <algorithm>
#include <array>
#include <bit>
#include <complex>
#include <cstdlib>
#include <cstring>
#include <random>
#include <vector>

#include "runtime.h"

struct cublasLtContext {  // NOLINT(readability-identifier-naming)
  int gpu = -1;
  std::minstd_rand random;
};

namespace {

using Number = std::complex<double>;

void expect(bool condition, const char* problem) {
  if (!condition) emulator::give_up(problem);
}

template <class T, class Descriptor, class Attribute>
T read(cublasStatus_t (*getter)(Descriptor, Attribute, void*, size_t, size_t*),
       Descriptor descriptor, Attribute attribute) {
  T value{};
  size_t size = 0;
  expect(getter(descriptor, attribute, &value, sizeof value, &size) == CUBLAS_STATUS_SUCCESS,
         "cuBLASLt can't read an attribute");
  return value;
}

template <class Visitor>
void visit_type(uint32_t type, const Visitor& visitor) {
  if (type == CUDA_R_16F) return visitor(opdock::Float16{});
  if (type == CUDA_R_16BF) return visitor(opdock::BFloat16{});
  if (type == CUDA_R_32F) return visitor(float{});
  if (type == CUDA_R_64F) return visitor(double{});
  if (type == CUDA_C_32F) return visitor(opdock::Complex64{});
  expect(type == CUDA_C_64F, "cuBLASLt got an unknown type");
  visitor(opdock::Complex128{});
}

Number number_at(uint32_t type, const void* data, int64_t at) {
  Number number;
  visit_type(type, [&]<class T>(T /*type*/) {
    number = opdock::convert<Number>(static_cast<const T*>(data)[at]);
  });
  return number;
}

// TF32 keeps 10 bits of a float's fraction.
double to_tf32(double value) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 13 << 13);
}

// A batch of column-major matrices, as they are after their operation.
struct Matrices {
  Matrices(cublasLtMatrixLayout_t layout, int32_t applied) : operation(applied) {
    constexpr auto get = cublasLtMatrixLayoutGetAttribute;
    type = read<uint32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_TYPE);
    rows = read<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_ROWS);
    columns = read<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_COLS);
    leading = read<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_LD);
    count = read<int32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
    stride = read<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    expect(read<int32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_ORDER) == CUBLASLT_ORDER_COL &&
               rows > 0 && columns > 0 && leading >= rows && stride >= 0 && count <= 65535,
           "a matrix has a layout that cuBLASLt may not serve");
    if (operation != CUBLAS_OP_N) std::swap(rows, columns);
  }

  int64_t offset(int item, int64_t row, int64_t column) const {
    return item * stride +
           (operation == CUBLAS_OP_N ? row + column * leading : column + row * leading);
  }

  // Row by row.
  std::vector<Number> unpack(const void* data, int item, bool is_tf32) const {
    std::vector<Number> numbers(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      Number number = number_at(type, data, offset(item, i / columns, i % columns));
      if (is_tf32) number = {to_tf32(number.real()), to_tf32(number.imag())};
      numbers[i] = operation == CUBLAS_OP_C ? std::conj(number) : number;
    }
    return numbers;
  }

  bool are_aligned(const void* data, uint32_t alignment) const {
    size_t size = 0;
    visit_type(type, [&](auto element) { size = sizeof element; });
    return alignment >= size &&
           (reinterpret_cast<uintptr_t>(data) | stride * size) % alignment == 0;
  }

  int32_t operation;
  uint32_t type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t count;
  int64_t stride;
};

struct Product {
  static constexpr auto get = cublasLtMatmulDescGetAttribute;

  Product(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t of_a,
          cublasLtMatrixLayout_t of_b, cublasLtMatrixLayout_t of_d)
      : a(of_a, read<int32_t>(get, operation, CUBLASLT_MATMUL_DESC_TRANSA)),
        b(of_b, read<int32_t>(get, operation, CUBLASLT_MATMUL_DESC_TRANSB)),
        d(of_d, CUBLAS_OP_N),
        compute_type(read<int32_t>(get, operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE)),
        scale_type(read<int32_t>(get, operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE)),
        epilogue(read<uint32_t>(get, operation, CUBLASLT_MATMUL_DESC_EPILOGUE)),
        bias(read<const void*>(get, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER)) {
    int gpu = -1;
    cudaGetDevice(&gpu);
    expect(gpu == handle->gpu, "a cuBLASLt handle is used on another GPU");
    expect(a.rows == d.rows && a.columns == b.rows && b.columns == d.columns &&
               a.count == d.count && b.count == d.count,
           "the sizes of a matrix product don't agree");
    expect(has_known_types(), "cuBLASLt lacks this combination of types");
    expect(epilogue == (bias != nullptr ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT) &&
               reinterpret_cast<uintptr_t>(bias) % 16 == 0,
           "a matrix product has a bad epilogue");
  }

  bool is_tf32() const { return compute_type == CUBLAS_COMPUTE_32F_FAST_TF32; }

  bool has_known_types() const {
    if (a.type != d.type || b.type != d.type) return false;
    if (d.type == CUDA_R_16F || d.type == CUDA_R_16BF) {
      return compute_type == CUBLAS_COMPUTE_32F && scale_type == CUDA_R_32F;
    }
    const bool is_double = d.type == CUDA_R_64F || d.type == CUDA_C_64F;
    return scale_type == d.type && (is_double ? compute_type == CUBLAS_COMPUTE_64F
                                              : compute_type == CUBLAS_COMPUTE_32F || is_tf32());
  }

  void compute(const void* a_data, const void* b_data, void* d_data, int item) const {
    const std::vector<Number> left = a.unpack(a_data, item, is_tf32());
    const std::vector<Number> right = b.unpack(b_data, item, is_tf32());
    for (int64_t i = 0; i < d.rows; ++i) {
      std::vector<Number> sums(d.columns, bias != nullptr ? number_at(d.type, bias, i) : 0);
      for (int64_t k = 0; k < a.columns; ++k) {
        const Number factor = left[i * a.columns + k];
        for (int64_t j = 0; j < d.columns; ++j) sums[j] += factor * right[k * d.columns + j];
      }
      visit_type(d.type, [&]<class T>(T /*type*/) {
        for (int64_t j = 0; j < d.columns; ++j) {
          static_cast<T*>(d_data)[d.offset(item, i, j)] = opdock::convert<T>(sums[j]);
        }
      });
    }
  }

  Matrices a;
  Matrices b;
  Matrices d;
  int32_t compute_type;
  uint32_t scale_type;
  uint32_t epilogue;
  const void* bias;
};

// What an algorithm was chosen for. It is kept in the opaque bytes.
struct Terms {
  std::array<uint32_t, 4> alignments;  // of a, b, c and d
  int64_t count;
  size_t workspace_size;
};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = new cublasLtContext;
  cudaGetDevice(&(*handle)->gpu);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t wishes, int /*wanted*/, cublasLtMatmulHeuristicResult_t* results,
    int* found) {
  const Product product(handle, operation, a, b, d);
  const char* const refusals = std::getenv("EMULATED_CUBLASLT_REFUSES");
  if (refusals != nullptr && handle->random() % 100 < std::strtoul(refusals, nullptr, 10)) {
    *found = 0;
    return handle->random() % 2 == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
  }
  constexpr auto get = cublasLtMatmulPreferenceGetAttribute;
  const Terms terms{
      {read<uint32_t>(get, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
       read<uint32_t>(get, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
       read<uint32_t>(get, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES),
       read<uint32_t>(get, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)},
      product.d.count,
      std::min<size_t>(handle->random() % 3 * 1000,
                       read<uint64_t>(get, wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES))};
  *results = {.workspaceSize = terms.workspace_size, .state = CUBLAS_STATUS_SUCCESS};
  std::memcpy(&results->algo, &terms, sizeof terms);
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t of_a,
                              const void* b, cublasLtMatrixLayout_t of_b, const void* beta,
                              const void* c, cublasLtMatrixLayout_t of_c, void* d,
                              cublasLtMatrixLayout_t of_d, const cublasLtMatmulAlgo_t* algorithm,
                              void* workspace, size_t workspace_size, cudaStream_t stream) {
  const Product product(handle, operation, of_a, of_b, of_d);
  Terms terms;
  std::memcpy(&terms, algorithm, sizeof terms);
  expect(number_at(product.scale_type, alpha, 0) == 1.0 &&
             number_at(product.scale_type, beta, 0) == 0.0 && c == d && of_c == of_d,
         "the emulator has only plain matrix products");
  expect(product.a.are_aligned(a, terms.alignments[0]) &&
             product.b.are_aligned(b, terms.alignments[1]) &&
             product.d.are_aligned(c, terms.alignments[2]) &&
             product.d.are_aligned(d, terms.alignments[3]) && product.d.count == terms.count,
         "an algorithm is run on other terms than it was chosen on");
  expect(
      workspace_size >= terms.workspace_size && reinterpret_cast<uintptr_t>(workspace) % 256 == 0,
      "a workspace is too small, or not aligned");
  const cudaError_t status = emulator::enqueue(stream, [=] {
    std::fill_n(static_cast<char*>(workspace), workspace_size, -1);
    for (int item = 0; item < product.d.count; ++item) product.compute(a, b, d, item);
  });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
