// One small op for each kind of function that can help a rule.
#include <opdock/plugin.h>

#include <algorithm>
#include <numeric>

namespace {

using opdock::Context;
using opdock::In;
using opdock::Out;

// A rule that depends on an attribute: " d0 !d1 -> d0 !d1" for axis 1 of a matrix.
void cumsum_rule(opdock::RuleWriter& rule, opdock::Meta x, int axis) {
  const int summed = opdock::normalize_axis(axis, x.rank());
  for (const char* end : {" ->", ""}) {
    for (int i = 0; i < x.rank(); ++i) rule << (i == summed ? " !d" : " d") << i;
    rule << end;
  }
}

void cumsum(Context& /*ctx*/, In<double> x, int axis, Out<double> out) {
  const int64_t step = x.stride(axis);
  for (int64_t i = 0; i < x.numel(); ++i) {
    const bool is_first = i / step % x.dim(axis) == 0;
    out.data()[i] = x.data()[i] + (is_first ? 0 : out.data()[i - step]);
  }
}

// A size that needs arithmetic.
void join_infer(opdock::InferContext& /*ctx*/, opdock::Meta x, opdock::Meta y,
                opdock::MetaOut out) {
  out.set_dim(1, x.dim(1) + y.dim(1));
}

void join(Context& /*ctx*/, In<double> x, In<double> y, Out<double> out) {
  double* next = out.data();
  for (int64_t i = 0; i < out.dim(0); ++i) {
    for (const In<double> part : {x, y}) {
      next = std::copy_n(part.data() + i * part.dim(1), part.dim(1), next);
    }
  }
}

// An attribute that describes the whole, and so is another for a shard.
void bin_rule(opdock::RuleWriter& rule, opdock::Meta x, int64_t bins) {
  const int64_t size = x.numel().number();
  opdock::require(bins > 0 && size > 0 && size % bins == 0, size, " elements don't fill ", bins,
                  " bins evenly");
  rule << "(bins " << size / bins << ") -> bins";
}

void bin_shard(opdock::ShardWriter& shard, opdock::Meta /*x*/, int64_t /*bins*/,
               opdock::MetaOut out) {
  shard.set("bins", out.dim(0).number());
}

void bin(Context& /*ctx*/, In<double> x, int64_t bins, Out<double> out) {
  const int64_t width = x.numel() / bins;
  for (int64_t i = 0; i < bins; ++i) {
    const double* first = x.data() + i * width;
    out.data()[i] = std::accumulate(first, first + width, 0.0);
  }
}

}  // namespace

OPDOCK_PLUGIN(shapes, "1.0.0", p) {
  p.op("cumsum(Tensor x, int axis) -> Tensor(out)").rule(cumsum_rule).kernel(cumsum);
  p.op("join(Tensor x, Tensor y) -> Tensor(out)")
      .rule("n _, n _ -> n _")
      .infer(join_infer)
      .kernel(join);
  p.op("bin(Tensor x, int64_t bins) -> Tensor(out)")
      .doc("The sums of `bins` equal pieces of a vector.")
      .rule(bin_rule)
      .shard(bin_shard)
      .example("x=float64[12], bins=6")
      .kernel(bin);
}
