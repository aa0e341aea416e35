#include "cuda/contraction/cublaslt_library.h"

#include <dlfcn.h>
#include <opdock/error.h>

namespace opdock::cuda {

CublasLtLibrary::CublasLtLibrary() {
  const std::string file = text("libcublasLt.so.", CUBLAS_VER_MAJOR);
  const auto require_found = [&](void* found) {
    if (found != nullptr) return found;
    fail(ErrorCode::not_found, "matrix products on a GPU need cuBLASLt: ", dlerror(),
         ". Install CUDA ", CUBLAS_VER_MAJOR, "'s cuBLAS, or add its folder to LD_LIBRARY_PATH");
  };
  void* const library = require_found(dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL));
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(require_found(dlsym(library, name)));
  };
  find(status_text, "cublasLtGetStatusString");
  find(create, "cublasLtCreate");
  find(destroy, "cublasLtDestroy");
  find(create_operation, "cublasLtMatmulDescCreate");
  find(set_in_operation, "cublasLtMatmulDescSetAttribute");
  find(destroy_operation, "cublasLtMatmulDescDestroy");
  find(create_layout, "cublasLtMatrixLayoutCreate");
  find(set_in_layout, "cublasLtMatrixLayoutSetAttribute");
  find(destroy_layout, "cublasLtMatrixLayoutDestroy");
  find(create_preference, "cublasLtMatmulPreferenceCreate");
  find(set_in_preference, "cublasLtMatmulPreferenceSetAttribute");
  find(destroy_preference, "cublasLtMatmulPreferenceDestroy");
  find(find_algorithms, "cublasLtMatmulAlgoGetHeuristic");
  find(multiply, "cublasLtMatmul");
}

}  // namespace opdock::cuda
