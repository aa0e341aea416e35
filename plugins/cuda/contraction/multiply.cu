#include "cuda/contraction/multiply.h"

#include "cuda/elementwise/map_kernel.cuh"

namespace opdock::cuda {
namespace {

struct Product {
  template <class T>
  __device__ Wide<T> operator()(T a, T b) const {
    return static_cast<Wide<T>>(a) * static_cast<Wide<T>>(b);
  }
};

}  // namespace

void multiply_elements(cudaStream_t stream, const StridedLoop<3>& loop, DType dtype, void* c,
                       const void* a, const void* b) {
  FloatTypes::visit(dtype, [&](auto type) {
    using T = decltype(type);
    launch_map(stream, Product(), loop, static_cast<T*>(c), static_cast<const T*>(a),
               static_cast<const T*>(b));
  });
}

}  // namespace opdock::cuda
