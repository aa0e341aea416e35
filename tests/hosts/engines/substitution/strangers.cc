// A plugin from outside: kernels for standard ops, and an op of its own with mappings to it.
// FACTOR makes every result wrong by that factor, and SLEEP makes every kernel slow.
#include <opdock/mapping.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <thread>

#ifndef FACTOR
#define FACTOR 1.0
#endif
#ifndef SLEEP
#define SLEEP 0
#endif

namespace {

using namespace opdock;

struct Runs : std::atomic<int64_t> {};

void note_run(Context& ctx) {
  ++ctx.state<Runs>();
  std::this_thread::sleep_for(std::chrono::milliseconds(SLEEP));
}

void runs(Context& ctx, In<float> /*any*/, Out<float> out) {
  out.data()[0] = static_cast<float>(ctx.state<Runs>().load());
}

bool is_last_axis(Meta x, int axis) { return axis == -1 || axis == x.rank() - 1; }

template <class T>
void softmax(Context& ctx, In<T> x, int /*axis*/, Out<T> out) {
  note_run(ctx);
  const int64_t width = x.dim(-1);
  for (int64_t first = 0; first < x.numel(); first += width) {
    const auto at = [&](int64_t i) { return convert<double>(x.data()[first + i]); };
    double top = at(0);
    double total = 0;
    for (int64_t i = 0; i < width; ++i) top = std::max(top, at(i));
    for (int64_t i = 0; i < width; ++i) total += std::exp(at(i) - top);
    for (int64_t i = 0; i < width; ++i) {
      out.data()[first + i] = convert<T>(FACTOR * std::exp(at(i) - top) / total);
    }
  }
}

void silu(Context& ctx, In<float> x, Out<float> out) {
  note_run(ctx);
  for (int64_t i = 0; i < x.numel(); ++i) {
    out.data()[i] = FACTOR * x.data()[i] / (1 + std::exp(-x.data()[i]));
  }
}

// It is wrong only where its bias is not 0.
void forgetful_norm(Context& ctx, In<double> x, std::optional<In<double>> scale,
                    std::optional<In<double>> bias, float epsilon, int /*axis*/, Out<double> out,
                    Out<double> means, Out<double> variances) {
  note_run(ctx);
  const int64_t width = x.dim(-1);
  for (int64_t row = 0; row < means.numel(); ++row) {
    const double* values = x.data() + row * width;
    double mean = 0;
    double variance = 0;
    for (int64_t i = 0; i < width; ++i) mean += values[i] / width;
    for (int64_t i = 0; i < width; ++i) variance += std::pow(values[i] - mean, 2) / width;
    for (int64_t i = 0; i < width; ++i) {
      out.data()[row * width + i] =
          (values[i] - mean) / std::sqrt(variance + epsilon) * (scale ? scale->data()[i] : 1) +
          (bias ? FACTOR * bias->data()[i] : 0);
    }
    means.data()[row] = mean;
    variances.data()[row] = variance;
  }
}

// A convolution whose window is one pixel.
void mix_channels(Context& ctx, In<float> x, In<float> w, Out<float> out) {
  note_run(ctx);
  const int64_t pixels = x.dim(2) * x.dim(3);
  for (int64_t i = 0; i < out.numel(); ++i) {
    const int64_t image = i / pixels / w.dim(0);
    const int64_t channel = i / pixels % w.dim(0);
    double sum = 0;
    for (int64_t c = 0; c < x.dim(1); ++c) {
      sum +=
          x.data()[(image * x.dim(1) + c) * pixels + i % pixels] * w.data()[channel * x.dim(1) + c];
    }
    out.data()[i] = FACTOR * sum;
  }
}

bool all_are(const ArgumentMappingContext& call, const char* name, int64_t value) {
  const auto values = call.attr(name, std::vector<int64_t>());
  return std::all_of(values.begin(), values.end(), [&](int64_t each) { return each == value; });
}

KernelSignature from_aten(const ArgumentMappingContext& call) {
  require(!call.has_input("bias") && all_are(call, "stride", 1) && all_are(call, "padding", 0) &&
              !call.attr<bool>("transposed"),
          "only a plain convolution is mapped");
  return {"strangers.mix_channels", {"input", "weight"}, {}, {"output"}};
}

KernelSignature from_onnx(const ArgumentMappingContext& node) {
  require(!node.has_input("input", 2) && all_are(node, "strides", 1) && all_are(node, "pads", 0),
          "only a plain convolution is mapped");
  return {"strangers.mix_channels", {{"input", 0}, {"input", 1}}, {}, {"output"}};
}

KernelSignature to_silu(const ArgumentMappingContext& /*call*/) {
  return {"silu", {"self"}, {}, {"output"}};
}

}  // namespace

OPDOCK_PLUGIN(strangers, "1.0.0", p) {
  const KernelOptions first = KernelOptions().priority(20);
  p.extend("softmax")
      .kernel(softmax<float>, KernelOptions(first).when(is_last_axis))
      .kernel(softmax<BFloat16>, KernelOptions(first).when(is_last_axis));
  p.extend("silu").kernel(silu, first);
  p.extend("layer_norm").kernel(forgetful_norm, first);
  p.op("runs(Tensor any) -> Tensor(out)").rule("1 -> 1").kernel(runs);
  p.op("mix_channels(Tensor x, Tensor w) -> Tensor(out)")
      .rule("n c h w, m c 1 1 -> n m h w; sum c")
      .kernel(mix_channels);
  add_mapping(p, "aten", "convolution", from_aten);
  add_mapping(p, "onnx", "Conv", from_onnx);
  // These must never be followed.
  add_mapping(p, "aten", "silu_", to_silu);
  add_mapping(p, "aten", "bernoulli", to_silu);
}
