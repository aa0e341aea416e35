#include "cuda/reduction/maxima.h"

#include "cuda/elementwise/map_kernel.cuh"

namespace opdock::cuda {
namespace {

// A NaN equals nothing, so its count is 0, and the product makes the gradient NaN too.
struct Share {
  template <class T>
  __device__ Wide<T> operator()(T x, T maximum, T gradient, Wide<T> count) const {
    const Wide<T> is_maximum = static_cast<Wide<T>>(x) == static_cast<Wide<T>>(maximum) ? 1 : 0;
    return is_maximum * (static_cast<Wide<T>>(gradient) / count);
  }
};

}  // namespace

void share_among_maxima(cudaStream_t stream, const StridedLoop<5>& loop, DType dtype, void* x_grad,
                        const void* x, const void* out, const void* out_grad, const void* counts) {
  FloatTypes::visit(dtype, [&](auto type) {
    using T = decltype(type);
    launch_map(stream, Share(), loop, static_cast<T*>(x_grad), static_cast<const T*>(x),
               static_cast<const T*>(out), static_cast<const T*>(out_grad),
               static_cast<const Wide<T>*>(counts));
  });
}

}  // namespace opdock::cuda
