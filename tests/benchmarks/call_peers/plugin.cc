#include <opdock/plugin.h>

#include "shared.h"

namespace {

void kernel(opdock::Context& /*ctx*/, opdock::In<float> x, opdock::In<float> w, double bias,
            opdock::Out<float> out) {
  scale_rows(x.data(), w.data(), bias, out.data(), x.numel(), w.numel());
}

void gradient(opdock::Context& /*ctx*/, opdock::In<float> x, opdock::In<float> w,
              opdock::In<float> out_grad, opdock::Out<float> x_grad, opdock::Out<float> w_grad) {
  scale_rows_grad(x.data(), w.data(), out_grad.data(), x_grad.data(), w_grad.data(), x.numel(),
                  w.numel());
}

}  // namespace

OPDOCK_PLUGIN(calls, "1.0.0", p) {
  p.op("scale_rows(Tensor x, Tensor w, double bias = 0) -> Tensor(out)")
      .rule("... c, c -> ... c")
      .backward("scale_rows_grad")
      .kernel(kernel);
  p.op("scale_rows_grad(Tensor x, Tensor w, Tensor out_grad) -> Tensor(x_grad), Tensor(w_grad)")
      .kernel(gradient);
}
