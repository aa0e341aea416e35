#include <opdock/plugin.h>

void scale_rows(opdock::Context& ctx, opdock::In<float> x, opdock::In<float> w, double bias,
                opdock::Out<float> out) {
  const int64_t c = x.dim(-1);
  ctx.parallel_for(x.numel(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = x[i] * w[i % c] + bias;
  });
}

void scale_rows_grad(opdock::Context&, opdock::In<float> x, opdock::In<float> w,
                     opdock::In<float> dy, opdock::Out<float> dx, opdock::Out<float> dw) {
  const int64_t c = x.dim(-1);
  for (int64_t j = 0; j < c; ++j) dw[j] = 0;
  for (int64_t i = 0; i < x.numel(); ++i) {
    dx[i] = dy[i] * w[i % c];
    dw[i % c] += dy[i] * x[i];
  }
}

OPDOCK_PLUGIN(demo, "1.0.0", p) {
  p.op("scale_rows(Tensor x, Tensor w, double bias = 0) -> Tensor(out)")
      .rule("... c, c -> ... c")
      .backward("scale_rows_grad")
      .kernel(scale_rows);
  p.op("scale_rows_grad(Tensor x, Tensor w, Tensor out_grad) -> Tensor(x_grad), Tensor(w_grad)")
      .kernel(scale_rows_grad);
}
