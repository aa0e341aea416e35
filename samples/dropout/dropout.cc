// A random op. Its seed is a tensor, so the op is a pure function that engines may compile, run
// again or shard, and its gradient draws the same mask.
#include <opdock/plugin.h>
#include <opdock/random.h>

using opdock::Context;
using opdock::In;
using opdock::Out;

template <class Seed>
void drop(Context& ctx, In<float> x, In<Seed> seed, double p, Out<float> out, const char* name) {
  opdock::require(p >= 0 && p < 1, "p must be from 0 up to but not including 1, but it is ", p);
  const opdock::Philox random(seed[0]);
  const opdock::GlobalIndex place(ctx, name, out);
  const auto scale = static_cast<float>(1 / (1 - p));
  ctx.parallel_for(x.numel(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = random.uniform(place(i)) < p ? 0 : scale * x[i];
  });
}

template <class Seed>
void dropout(Context& ctx, In<float> x, In<Seed> seed, double p, Out<float> out) {
  drop(ctx, x, seed, p, out, "out");
}

template <class Seed>
void dropout_grad(Context& ctx, In<Seed> seed, In<float> out_grad, double p, Out<float> x_grad) {
  drop(ctx, out_grad, seed, p, x_grad, "x_grad");
}

OPDOCK_PLUGIN(noise, "1.0.0", p) {
  p.op("dropout(Tensor x, Tensor seed, double p = 0.5) -> Tensor(out)")
      .rule("..., 1 -> ...")
      .range("p: 0 to 0.9")
      .backward("dropout_grad")
      .kernel(dropout<int64_t>)
      .kernel(dropout<int32_t>);  // JAX has no int64 by default
  p.op("dropout_grad(Tensor seed, Tensor out_grad, double p = 0.5) -> Tensor(x_grad)")
      .kernel(dropout_grad<int64_t>)
      .kernel(dropout_grad<int32_t>);
}
