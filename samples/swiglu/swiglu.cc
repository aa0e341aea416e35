#include <opdock/elementwise.h>
using namespace opdock::math;

OPDOCK_PLUGIN(gates, "1.0.0", p) {
  p.elementwise("swiglu(Tensor a, Tensor b) -> Tensor(out)",
                [](auto a, auto b) { return a * sigmoid(a) * b; });
}
