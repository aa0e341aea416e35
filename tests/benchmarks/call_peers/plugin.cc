#include <opdock/plugin.h>

#include "shared.h"

namespace {

void kernel(opdock::Context& /*ctx*/, opdock::In<float> x, opdock::In<float> w, double bias,
            opdock::Out<float> out) {
  scale_rows(x.data(), w.data(), bias, out.data(), x.numel(), w.numel());
}

}  // namespace

OPDOCK_PLUGIN(calls, "1.0.0", p) {
  p.op("scale_rows(Tensor x, Tensor w, double bias = 0) -> Tensor(out)")
      .rule("... c, c -> ... c")
      .kernel(kernel);
}
