// One small op for each thing that a kernel can ask of the host.
#include <opdock/plugin.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

namespace {

using opdock::Context;
using opdock::In;
using opdock::List;
using opdock::Out;

// A list of inputs, an optional input, and one kernel for each of several dtypes.
template <class T>
void total(Context& /*ctx*/, List<In<T>> terms, std::optional<In<T>> start, Out<T> out) {
  for (int64_t i = 0; i < out.numel(); ++i) {
    opdock::Wide<T> sum = start ? start->data()[i] : T{};
    for (const In<T> term : terms) sum += term.data()[i];
    out.data()[i] = sum;
  }
}

// A list of outputs, whose length the schema computes from an attribute.
void powers(Context& /*ctx*/, In<double> x, int /*count*/, List<Out<double>> out) {
  int exponent = 0;
  for (const Out<double> power : out) {
    ++exponent;
    for (int64_t i = 0; i < x.numel(); ++i) power.data()[i] = std::pow(x.data()[i], exponent);
  }
}

// An input with strides, which the host never copies.
void diagonal(Context& /*ctx*/, opdock::StridedIn<float> x, Out<float> out) {
  const int64_t step = x.stride(0) + x.stride(1);
  for (int64_t i = 0; i < out.numel(); ++i) out.data()[i] = x.data()[i * step];
}

// An output whose size depends on the data.
void positives(Context& ctx, In<float> x, opdock::Pending<Out<float>> pending) {
  const auto is_positive = [](float value) { return value > 0; };
  const float* end = x.data() + x.numel();
  const Out<float> out = ctx.allocate(pending, {std::count_if(x.data(), end, is_positive)});
  std::copy_if(x.data(), end, out.data(), is_positive);
}

// State that outlives a call, and an output with a dtype of its own.
struct LinearLight {
  std::array<float, 256> of_srgb;

  LinearLight() {
    for (int code = 0; code < 256; ++code) {
      const double level = code / 255.0;
      of_srgb[code] = level <= 0.04045 ? level / 12.92 : std::pow((level + 0.055) / 1.055, 2.4);
    }
  }
};

void decode_srgb(Context& ctx, In<uint8_t> x, Out<float> out) {
  const LinearLight& table = ctx.state<LinearLight>();
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = table.of_srgb[x.data()[i]];
}

// Calls of other ops, which may be in any plugin.
void residual(Context& ctx, In<float> x, In<float> weight, Out<float> out) {
  const In<float> product = ctx.call<float>("matmul", {x, weight});
  ctx.call("add", {x, product}, out);
}

}  // namespace

OPDOCK_PLUGIN(tour, "1.0.0", p) {
  p.op("total(Tensor[] terms, Tensor start) -> Tensor(out)")
      .optional("start")
      .rule("..., ... -> ...")
      .kernels(opdock::FloatTypes{}, [](auto t) { return &total<decltype(t)>; });
  p.op("powers(Tensor x, int count) -> Tensor[](out){count}").rule("... -> ...").kernel(powers);
  p.op("diagonal(Tensor x) -> Tensor(out)").rule("!n !n -> n").kernel(diagonal);
  p.op("positives(Tensor x) -> Tensor(out)").rule("* -> ?n").kernel(positives);
  p.op("decode_srgb(Tensor x) -> Tensor(out)")
      .rule("... -> ...")
      .out_dtype("out: float32")
      .kernel(decode_srgb);
  p.op("residual(Tensor x, Tensor weight) -> Tensor(out)")
      .rule("n !c, c c -> n c")
      .kernel(residual);
}
