// A functor, which gives kernels for the CPU and for CUDA.
#include <opdock/elementwise.h>

struct SwiGlu {
  template <class T>
  OPDOCK_HOST_DEVICE T operator()(T a, T b) const {
    return a * opdock::math::sigmoid(a) * b;
  }
};

OPDOCK_PLUGIN(functor, "1.0.0", p) {
  p.elementwise("swiglu(Tensor a, Tensor b) -> Tensor(out)", SwiGlu{});
}
