#include "cuda/contraction/cublaslt.h"

#include <cstdint>
#include <utility>

#include "cuda/contraction/cublaslt_library.h"
#include "cuda/device/capture.h"

namespace opdock::cuda {
namespace {

// What NVIDIA advises for Hopper. A product takes only what its algorithm asks for.
constexpr uint64_t most_workspace_bytes = 32 << 20;

template <class Opaque>
using Owned = std::unique_ptr<Opaque, cublasStatus_t (*)(Opaque*)>;

void check_status(const CublasLtLibrary& library, cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::out_of_memory : ErrorCode::failed,
       "cuBLASLt failed in ", doing, ": ", library.status_text(status),
       ". With CUBLASLT_LOG_LEVEL=1 it says why");
}

// One of the library's descriptors. The type of a value must be the one that the header gives for
// its attribute.
template <class Opaque, class Attribute>
class Descriptor {
 public:
  using Setter = cublasStatus_t (*)(Opaque*, Attribute, const void*, size_t);

  template <class Create, class... Args>
  Descriptor(const CublasLtLibrary& library, Create create, Setter setter,
             cublasStatus_t (*destroy)(Opaque*), Args... args)
      : library_(library), setter_(setter), raw_(nullptr, destroy) {
    Opaque* raw = nullptr;
    check_status(library, create(&raw, args...), "making a descriptor");
    raw_.reset(raw);
  }

  Opaque* get() const { return raw_.get(); }

  template <class T>
  void set(Attribute attribute, std::type_identity_t<T> value) const {
    check_status(library_, setter_(get(), attribute, &value, sizeof(T)), "setting an attribute");
  }

 private:
  const CublasLtLibrary& library_;
  Setter setter_;
  Owned<Opaque> raw_;
};

using Operation = Descriptor<cublasLtMatmulDescOpaque_t, cublasLtMatmulDescAttributes_t>;
using Layout = Descriptor<cublasLtMatrixLayoutOpaque_t, cublasLtMatrixLayoutAttribute_t>;
using Preference =
    Descriptor<cublasLtMatmulPreferenceOpaque_t, cublasLtMatmulPreferenceAttributes_t>;

cudaDataType type_of(DType dtype) {
  if (dtype.is_complex()) return dtype == dtype_of<Complex64>() ? CUDA_C_32F : CUDA_C_64F;
  if (dtype.size() == 2) return dtype == dtype_of<Float16>() ? CUDA_R_16F : CUDA_R_16BF;
  return dtype == dtype_of<float>() ? CUDA_R_32F : CUDA_R_64F;
}

bool is_double(DType dtype) { return dtype.size() == (dtype.is_complex() ? 16 : 8); }

cublasOperation_t operation_of(Transform transform, DType dtype) {
  if (transform == Transform::none) return CUBLAS_OP_N;
  return transform == Transform::adjoint && dtype.is_complex() ? CUBLAS_OP_C : CUBLAS_OP_T;
}

Operation describe_operation(const CublasLtLibrary& library, const Gemm& gemm,
                             const Matmul::Options& options) {
  const DType dtype = options.dtype;
  const cublasComputeType_t single =
      options.allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  Operation operation(library, library.create_operation, library.set_in_operation,
                      library.destroy_operation, is_double(dtype) ? CUBLAS_COMPUTE_64F : single,
                      dtype.size() == 2 ? CUDA_R_32F : type_of(dtype));
  operation.set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, operation_of(gemm.a.transform, dtype));
  operation.set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, operation_of(gemm.b.transform, dtype));
  if (options.bias != nullptr) {
    operation.set<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    operation.set<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, options.bias);
  }
  return operation;
}

// `rows` and `columns` are those after the transform, but a layout has those before.
Layout describe_matrix(const CublasLtLibrary& library, DType dtype, const Matrix& matrix,
                       uint64_t rows, uint64_t columns, int64_t batch) {
  if (matrix.transform != Transform::none) std::swap(rows, columns);
  Layout layout(library, library.create_layout, library.set_in_layout, library.destroy_layout,
                type_of(dtype), rows, columns, matrix.leading);
  if (batch > 1) {
    layout.set<int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
    layout.set<int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return layout;
}

Preference describe_wishes(const CublasLtLibrary& library, Alignments alignments) {
  Preference wishes(library, library.create_preference, library.set_in_preference,
                    library.destroy_preference);
  wishes.set<uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_workspace_bytes);
  // The other schemes round each part of a split sum to the result's dtype.
  wishes.set<uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                       CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  wishes.set<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments.a);
  wishes.set<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments.b);
  wishes.set<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments.c);
  wishes.set<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments.c);
  return wishes;
}

}  // namespace

CublasLt::CublasLt() = default;

CublasLt::~CublasLt() {
  for (const auto& [gpu, handle] : handles_) {
    const BesideCapture beside;
    const DeviceGuard guard(gpu, std::nothrow);
    if (guard.has_succeeded()) library_->destroy(handle);
  }
}

const CublasLtLibrary& CublasLt::library() {
  if (!library_) library_ = std::make_unique<CublasLtLibrary>();
  return *library_;
}

cublasLtHandle_t CublasLt::handle(int gpu) {
  if (!handles_.contains(gpu)) {
    cublasLtHandle_t created = nullptr;
    check_status(library(), library().create(&created), "starting");
    handles_[gpu] = created;
  }
  return handles_[gpu];
}

struct Matmul::Parts {
  const CublasLtLibrary& library;
  cublasLtHandle_t handle;
  bool is_double;
  Operation operation;
  Layout a;
  Layout b;
  Layout c;
  cublasLtMatmulHeuristicResult_t choice;
};

Matmul::Matmul(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Matmul::~Matmul() = default;

std::unique_ptr<Matmul> Matmul::find(CublasLt& blas, const Gemm& gemm, const Options& options) {
  // The library may allocate and load kernels here.
  const BesideCapture beside;
  const CublasLtLibrary& library = blas.library();
  const DType dtype = options.dtype;
  auto parts = std::make_unique<Parts>(
      Parts{library, blas.handle(options.gpu), is_double(dtype),
            describe_operation(library, gemm, options),
            describe_matrix(library, dtype, gemm.a, gemm.m, gemm.k, gemm.batch),
            describe_matrix(library, dtype, gemm.b, gemm.k, gemm.n, gemm.batch),
            describe_matrix(library, dtype, gemm.c, gemm.m, gemm.n, gemm.batch)});
  int found = 0;
  const cublasStatus_t status = library.find_algorithms(
      parts->handle, parts->operation.get(), parts->a.get(), parts->b.get(), parts->c.get(),
      parts->c.get(), describe_wishes(library, options.alignments).get(), 1, &parts->choice,
      &found);
  // It has both words for sizes and strides that it doesn't serve.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE)
    return nullptr;
  check_status(library, status, "choosing an algorithm");
  if (found == 0 || parts->choice.state != CUBLAS_STATUS_SUCCESS) return nullptr;
  return std::make_unique<Matmul>(std::move(parts));
}

int64_t Matmul::workspace_bytes() const {
  return static_cast<int64_t>(parts_->choice.workspaceSize);
}

void Matmul::set_bias(const void* bias) const {
  parts_->operation.set<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
}

void Matmul::run(cudaStream_t stream, const void* a, const void* b, void* c,
                 void* workspace) const {
  // Each serves as a real number and as a complex one.
  alignas(16) static constexpr float single_one[2] = {1, 0};
  alignas(16) static constexpr double double_one[2] = {1, 0};
  alignas(16) static constexpr double zero[2] = {};
  const Parts& parts = *parts_;
  const void* const one = parts.is_double ? static_cast<const void*>(double_one) : single_one;
  const size_t bytes = parts.choice.workspaceSize;
  check_status(
      parts.library,
      parts.library.multiply(parts.handle, parts.operation.get(), one, a, parts.a.get(), b,
                             parts.b.get(), zero, c, parts.c.get(), c, parts.c.get(),
                             &parts.choice.algo, bytes > 0 ? workspace : nullptr, bytes, stream),
      "a matrix product");
}

}  // namespace opdock::cuda
