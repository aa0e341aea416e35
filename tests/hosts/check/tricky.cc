// Correct ops that a careless check would accuse.
#include <opdock/plugin.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <mutex>
#include <numeric>
#include <random>
#include <string>
#include <vector>

namespace {

using opdock::Context;
using opdock::In;
using opdock::Out;

// ---- Kinks, jumps, poles and saturation, in float32 alone and beside float64

struct Clip {
  static auto value(auto x) { return std::clamp<decltype(x)>(x, -1, 1); }
  static auto slope(auto x) { return std::abs(x) < 1 ? 1.0 : 0.0; }
};
struct Staircase {
  static auto value(auto x) { return std::floor(x * decltype(x)(10) / 3); }
  static auto slope(auto /*x*/) { return 0.0; }
};
struct FineStaircase {
  static auto value(auto x) { return std::round(x * 1000) / 1000; }
  static auto slope(auto /*x*/) { return 0.0; }
};
struct Reciprocal {
  static auto value(auto x) { return 1 / x; }
  static auto slope(auto x) { return -1 / (x * x); }
};
struct Logarithm {
  static auto value(auto x) { return std::log(x); }
  static auto slope(auto x) { return 1 / x; }
};
struct Ripple {
  static auto value(auto x) { return std::sin(50 * x); }
  static auto slope(auto x) { return 50 * std::cos(50 * x); }
};
struct Gelu {
  static auto value(auto x) { return x * (1 + std::erf(x * decltype(x)(M_SQRT1_2))) / 2; }
  static auto slope(auto x) {
    return (1 + std::erf(x * decltype(x)(M_SQRT1_2))) / 2 +
           x * std::exp(-x * x / 2) * M_2_SQRTPI * M_SQRT1_2 / 2;
  }
};
struct Cancelling {
  static auto value(auto x) { return (x > 40 ? x : std::log(1 + std::exp(2 * x)) / 2) - x; }
  static auto slope(auto x) { return 1 / (1 + std::exp(-2 * x)) - 1; }
};
// In float16 its gradient overflows, and its value does not.
struct Wave {
  static float value(float x) { return 30000 * std::sin(4 * x); }
  static float slope(float x) { return 120000 * std::cos(4 * x); }
};
struct TanhInFloat {
  static float value(float x) { return std::tanh(x); }
  static float slope(float x) { return 1 - value(x) * value(x); }
};

template <class Function, class T>
void apply(Context& /*ctx*/, In<T> x, Out<T> out) {
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = Function::value(x.data()[i]);
}

template <class Function, class T>
void apply_grad(Context& /*ctx*/, In<T> x, In<T> dy, Out<T> dx) {
  for (int64_t i = 0; i < x.numel(); ++i)
    dx.data()[i] = dy.data()[i] * Function::slope(x.data()[i]);
}

template <class Function, class... Ts>
void add_function(opdock::PluginBuilder& p, const std::string& name) {
  auto forward = p.op((name + "(Tensor x) -> Tensor(out)").c_str());
  auto backward = p.op((name + "_grad(Tensor x, Tensor out_grad) -> Tensor(x_grad)").c_str());
  forward.rule("... -> ...").backward((name + "_grad").c_str());
  (forward.kernel(apply<Function, Ts>), ...);
  (backward.kernel(apply_grad<Function, Ts>), ...);
}

// ---- Sums in any order

template <class T>
void sum_by_worker(Context& ctx, In<T> x, Out<T> out) {
  std::vector<double> sums(ctx.thread_count());
  ctx.parallel_for(x.numel(), [&](int64_t begin, int64_t end, int worker) {
    for (int64_t i = begin; i < end; ++i) sums[worker] += x.data()[i];
  });
  *out.data() = std::accumulate(sums.begin(), sums.end(), 0.0);
}

void sum_under_a_lock(Context& ctx, In<float> x, Out<float> out) {
  std::mutex mutex;
  *out.data() = 0;
  ctx.parallel_for(x.numel(), [&](int64_t begin, int64_t end) {
    const float part = std::accumulate(x.data() + begin, x.data() + end, 0.0);
    const std::scoped_lock lock(mutex);
    *out.data() += part;
  });
}

void sum_atomically(Context& ctx, In<float> x, Out<float> out) {
  std::atomic<float> total = 0;
  ctx.parallel_for(x.numel(), [&](int64_t begin, int64_t end) {
    total += std::accumulate(x.data() + begin, x.data() + end, 0.0);
  });
  *out.data() = total;
}

template <class T>
void sum_grad(Context& /*ctx*/, In<T> /*x*/, In<T> dy, Out<T> dx) {
  std::fill_n(dx.data(), dx.numel(), *dy.data());
}

// Its first write to shared memory comes while it holds a lock.
void count_positives(Context& ctx, In<float> x, Out<int64_t> out) {
  static std::mutex mutex;
  int64_t count = 0;
  ctx.parallel_for(x.numel(), [&](int64_t begin, int64_t end) {
    const auto part =
        std::count_if(x.data() + begin, x.data() + end, [](float y) { return y > 0; });
    const std::scoped_lock lock(mutex);
    count += part;
  });
  *out.data() = count;
}

// ---- Overflow, and thresholds that each dtype rounds its own way

template <class T>
void running_product(Context& /*ctx*/, In<T> x, Out<T> out) {
  std::partial_sum(x.data(), x.data() + x.numel(), out.data(), std::multiplies());
}

template <class T>
void histogram(Context& /*ctx*/, In<T> x, Out<T> out) {
  std::fill_n(out.data(), 10, 0);
  for (int64_t i = 0; i < x.numel(); ++i) {
    if (std::isnan(x.data()[i])) continue;
    ++out.data()[static_cast<int>(std::clamp<T>((x.data()[i] + 1) * 5, 0, 9))];
  }
}

// A float32 total is good enough for a row's own use.
template <class T>
void softmax(Context& /*ctx*/, In<T> x, Out<T> out) {
  const int64_t width = x.dim(1);
  for (int64_t start = 0; start < x.numel(); start += width) {
    const T* row = x.data() + start;
    const T top = *std::max_element(row, row + width);
    T total = 0;
    for (int64_t i = 0; i < width; ++i) total += std::exp(row[i] - top);
    for (int64_t i = 0; i < width; ++i) out.data()[start + i] = std::exp(row[i] - top) / total;
  }
}

// Each result is 1 or -1 whatever the inputs, but a float32 mean of two close numbers is rounded.
template <class T>
void standardize_pairs(Context& /*ctx*/, In<T> x, Out<T> out) {
  for (int64_t i = 0; i < x.numel(); i += 2) {
    const T mean = (x.data()[i] + x.data()[i + 1]) / 2;
    const T first = x.data()[i] - mean;
    const T second = x.data()[i + 1] - mean;
    const T deviation = std::sqrt((first * first + second * second) / 2);
    out.data()[i] = first / deviation;
    out.data()[i + 1] = second / deviation;
  }
}

// ---- Ties, randomness, indices, state and slowness

// The first of equal maxima takes the whole gradient.
void row_max(Context& /*ctx*/, In<float> x, Out<float> out, Out<int64_t> index) {
  const int64_t width = x.dim(1);
  opdock::require(width > 0, "a row is empty");
  for (int64_t i = 0; i < out.numel(); ++i) {
    const float* row = x.data() + i * width;
    index.data()[i] = std::max_element(row, row + width) - row;
    out.data()[i] = row[index.data()[i]];
  }
}

void row_max_grad(Context& /*ctx*/, In<float> x, In<int64_t> index, In<float> dy, Out<float> dx) {
  std::fill_n(dx.data(), dx.numel(), 0);
  for (int64_t i = 0; i < dy.numel(); ++i) dx.data()[i * x.dim(1) + index.data()[i]] = dy.data()[i];
}

void random_bytes(Context& ctx, In<float> /*x*/, Out<uint8_t> out) {
  auto& generator = ctx.exclusive_state<std::minstd_rand>();
  for (int64_t i = 0; i < out.numel(); ++i) out.data()[i] = generator() >> 8;
}

void dropout(Context& /*ctx*/, In<float> x, Out<float> out, Out<float> mask) {
  std::minstd_rand generator(std::random_device{}());
  for (int64_t i = 0; i < x.numel(); ++i) {
    mask.data()[i] = static_cast<float>(generator() % 2);
    out.data()[i] = x.data()[i] * mask.data()[i];
  }
}

void dropout_grad(Context& /*ctx*/, In<float> mask, In<float> dy, Out<float> dx) {
  std::transform(dy.data(), dy.data() + dy.numel(), mask.data(), dx.data(), std::multiplies());
}

// It trusts its indices, and says which are valid.
void gather(Context& /*ctx*/, In<float> x, In<int64_t> index, Out<float> out) {
  for (int64_t i = 0; i < out.numel(); ++i) out.data()[i] = x.data()[index.data()[i]];
}

void checked_gather(Context& ctx, In<float> x, In<int64_t> index, Out<float> out) {
  for (const int64_t i : opdock::Span<const int64_t>(index.data(), index.numel())) {
    opdock::require(i >= 0 && i < x.numel(), "index ", i, " is out of range");
  }
  gather(ctx, x, index, out);
}

void reuses_a_buffer(Context& ctx, In<float> x, Out<float> out) {
  auto& buffer = ctx.exclusive_state<std::vector<float>>();
  buffer.assign(x.data(), x.data() + x.numel());
  std::ranges::sort(buffer);
  std::ranges::copy(buffer, out.data());
}

void quadratic(Context& /*ctx*/, In<float> x, Out<int32_t> out) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    out.data()[i] =
        std::count_if(x.data(), x.data() + x.numel(), [&](float y) { return y < x.data()[i]; });
  }
}

void in_blocks(Context& /*ctx*/, In<float> x, Out<float> out) {
  opdock::require(x.dim(-1) % 16 == 0, "the width must be a multiple of 16");
  std::copy_n(x.data(), x.numel(), out.data());
}

}  // namespace

OPDOCK_PLUGIN(tricky, "1.0.0", p) {
  add_function<Clip, float>(p, "clip");
  add_function<Staircase, float, double>(p, "staircase");
  add_function<FineStaircase, float>(p, "fine_staircase");
  add_function<Cancelling, float, double>(p, "cancelling");
  add_function<Reciprocal, float>(p, "reciprocal");
  add_function<Logarithm, float, double>(p, "log");
  add_function<Ripple, float>(p, "ripple");
  add_function<Gelu, float, double>(p, "gelu");
  add_function<Wave, opdock::Float16, float>(p, "wave");
  add_function<TanhInFloat, double>(p, "tanh_in_float");

  p.op("sum(Tensor x) -> Tensor(out)")
      .rule("... -> ; sum ...")
      .linear("x")
      .backward("sum_grad")
      .kernel(sum_by_worker<float>)
      .kernel(sum_by_worker<double>)
      .kernel(sum_under_a_lock, opdock::KernelOptions().priority(1).label("lock"))
      .kernel(sum_atomically, opdock::KernelOptions().priority(2).label("atomic"));
  p.op("sum_grad(Tensor x, Tensor out_grad) -> Tensor(x_grad)")
      .kernel(sum_grad<float>)
      .kernel(sum_grad<double>);
  p.op("count_positives(Tensor x) -> Tensor(out)")
      .rule("n -> ; sum n")
      .out_dtype("int64")
      .kernel(count_positives);
  p.op("running_product(Tensor x) -> Tensor(out)")
      .rule("!n -> n")
      .kernel(running_product<float>)
      .kernel(running_product<double>);
  p.op("histogram(Tensor x) -> Tensor(out)")
      .rule("n -> 10; sum n")
      .kernel(histogram<float>)
      .kernel(histogram<double>);
  p.op("softmax(Tensor x) -> Tensor(out)")
      .rule("n !c -> n c")
      .kernel(softmax<float>)
      .kernel(softmax<double>);
  p.op("standardize_pairs(Tensor x) -> Tensor(out)")
      .rule("n 2 -> n 2")
      .kernel(standardize_pairs<float>)
      .kernel(standardize_pairs<double>);
  p.op("dropout(Tensor x) -> Tensor(out), Tensor(mask)")
      .rule("n -> n, n")
      .effectful()
      .backward("dropout_grad")
      .kernel(dropout);
  p.op("dropout_grad(Tensor mask, Tensor out_grad) -> Tensor(x_grad)").kernel(dropout_grad);
  p.op("row_max(Tensor x) -> Tensor(out), Tensor(index)")
      .rule("n c -> n, n")
      .out_dtype("index: int64")
      .backward("row_max_grad")
      .kernel(row_max);
  p.op("row_max_grad(Tensor x, Tensor index, Tensor out_grad) -> Tensor(x_grad)")
      .kernel(row_max_grad);
  p.op("random_bytes(Tensor x) -> Tensor(out)")
      .rule("... -> ...")
      .out_dtype("uint8")
      .effectful()
      .kernel(random_bytes);
  p.op("gather(Tensor x, Tensor index) -> Tensor(out)")
      .rule("n, k -> k")
      .example("x=float32[5], index=int64[3]")
      .range("index: 0 to x.dims()[0] - 1")
      .kernel(gather);
  p.op("checked_gather(Tensor x, Tensor index) -> Tensor(out)")
      .rule("n, k -> k")
      .kernel(checked_gather);
  p.op("sort(Tensor x) -> Tensor(out)").rule("!n -> n").kernel(reuses_a_buffer);
  p.op("rank(Tensor x) -> Tensor(out)").rule("!n -> n").out_dtype("int32").kernel(quadratic);
  p.op("in_blocks(Tensor x) -> Tensor(out)").rule("... !c -> ... c").kernel(in_blocks);
}
