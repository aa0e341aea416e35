// A Gemm as cuBLASLt runs it.
#pragma once

#include <opdock/cuda.h>

#include <cstddef>
#include <map>
#include <memory>

#include "cuda/contraction/gemm_plan.h"
#include "cuda/reduction/sweep.h"

struct cublasLtContext;

namespace opdock::cuda {

struct CublasLtLibrary;

// The library and its handles, each made when it is first needed. For one thread at a time.
class CublasLt {
 public:
  CublasLt();
  ~CublasLt();

  const CublasLtLibrary& library();
  // Of the current GPU, which has that index.
  cublasLtContext* handle(int gpu);

 private:
  std::unique_ptr<CublasLtLibrary> library_;
  std::map<int, cublasLtContext*> handles_;
};

class Matmul {
 public:
  static constexpr int64_t workspace_alignment = 256;

  struct Options {
    int gpu;
    DType dtype;
    bool allows_tf32;
    Alignments alignments;
    // If there is one, its m elements are added to each column of c. It is aligned to 16 bytes.
    const void* bias;
  };

  // Null if the library has no algorithm for it. The result must not outlive `blas`.
  static std::unique_ptr<Matmul> find(CublasLt& blas, const Gemm& gemm, const Options& options);

  ~Matmul();

  int64_t workspace_bytes() const;
  // For the runs that follow, of one that was made with a bias.
  void set_bias(const void* bias) const;
  void run(cudaStream_t stream, const void* a, const void* b, void* c, void* workspace) const;

  struct Parts;
  explicit Matmul(std::unique_ptr<Parts> parts);

 private:
  std::unique_ptr<Parts> parts_;
};

}  // namespace opdock::cuda
