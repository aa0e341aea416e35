// What the PyTorch adapter must handle beyond the standard ops and ../../python/ops.cc.
#include <opdock/plugin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <utility>
#include <vector>

namespace {

using namespace opdock;

void return_text(Context& ctx, const std::string& words, Pending<Out<uint8_t>> out) {
  std::copy(words.begin(), words.end(), ctx.allocate(out, {std::ssize(words)}).data());
}

std::string text_of(Scalar number) {
  if (number.is_bool()) return number.to<bool>() ? "true" : "false";
  if (number.is_integer()) return text(number.to<int64_t>());
  return text(number.to<Complex128>().real(), "+", number.to<Complex128>().imag(), "i");
}

void echo(Context& ctx, bool flag, int64_t count, double real, std::string_view word,
          Span<const int64_t> shape, Span<const double> reals, List<bool> flags,
          List<std::string_view> words, Scalar scalar, List<Scalar> scalars, DType dtype,
          Device place, Pending<Out<uint8_t>> out) {
  std::string all = text(int{flag}, '|', count, '|', real, '|', word, '|', shape, '|');
  for (const double item : reals) all += text(item, ',');
  for (const bool item : flags) all += item ? "T," : "F,";
  for (const std::string_view item : words) all += text(item, ',');
  for (const Scalar item : scalars) all += text_of(item) + ',';
  return_text(ctx, text(all, '|', text_of(scalar), '|', dtype, '|', place), out);
}

// The id of each of the pool's threads, which wait for one another so that none runs twice.
void threads(Context& ctx, Pending<Out<int64_t>> pending) {
  const int count = ctx.thread_count();
  const Out<int64_t> out = ctx.allocate(pending, {count});
  std::atomic<int> arrived = 0;
  ctx.parallel_for(count, 1, [&](int64_t begin, int64_t /*end*/) {
    out.data()[begin] = syscall(SYS_gettid);
    ++arrived;
    for (int waited = 0; arrived < count && waited < 60'000; ++waited) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
}

// The tag of each effectful call. The nth call draws the number n + 1.
struct Log {
  std::vector<int64_t> tags;
};

float draw(Context& ctx, int64_t tag) {
  std::vector<int64_t>& tags = ctx.state<Log>().tags;
  tags.push_back(tag);
  return static_cast<float>(tags.size() + 1);
}

void take_log(Context& ctx, Pending<Out<int64_t>> out) {
  const std::vector<int64_t> tags = std::exchange(ctx.state<Log>().tags, {});
  std::copy(tags.begin(), tags.end(), ctx.allocate(out, {std::ssize(tags)}).data());
}

void number(Context& ctx, int64_t tag, Out<float> out) { *out.data() = draw(ctx, tag); }

void noise(Context& ctx, In<float> x, int64_t tag, Out<float> out, Out<float> factor) {
  *factor.data() = draw(ctx, tag);
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = x.data()[i] * *factor.data();
}

void noise_grad(Context& ctx, In<float> factor, In<float> out_grad, int64_t tag,
                Out<float> x_grad) {
  draw(ctx, -tag);
  for (int64_t i = 0; i < x_grad.numel(); ++i) {
    x_grad.data()[i] = out_grad.data()[i] * *factor.data();
  }
}

void swap(Context& /*ctx*/, In<Complex64> x, In<Complex64> y, Out<Complex64> x_out,
          Out<Complex64> y_out) {
  const Complex64 first = *x.data();
  *x_out.data() = *y.data();
  *y_out.data() = first;
}

void negate(Context& /*ctx*/, In<double> x, Out<double> out) {
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = -x.data()[i];
}

void seeded(Context& /*ctx*/, In<float> x, int64_t seed, Span<const int64_t> more, Out<float> out) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    out.data()[i] = x.data()[i] * static_cast<float>(seed + more[0]);
  }
}

}  // namespace

OPDOCK_PLUGIN(extra, "1.0.0", p) {
  p.op(R"(echo(bool flag = true, int64_t count = -3, double real = 1e-7, str word = "a \"b\"", )"
       R"(IntArray shape = {1, 2}, double[] reals = {1, 0.5}, bool[] flags = {false}, )"
       R"(str[] words = {"x"}, Scalar scalar = 2, Scalar[] scalars = {}, )"
       R"(DataType dtype = DataType::INT8, Place place = CPUPlace()) -> Tensor(out))")
      .rule("-> ?n")
      .out_dtype("out: uint8")
      .kernel(echo);
  p.op("threads() -> Tensor(out)").rule("-> ?n").out_dtype("out: int64").kernel(threads);
  p.op("swap_(Tensor x, Tensor y) -> Tensor(x_out), Tensor(y_out)")
      .rule("1, 1 -> 1, 1")
      .inplace("(x -> x_out), (y -> y_out)")
      .kernel(swap);

  p.op("lowered(Tensor x) -> Tensor(out)").set("autocast", "lower").set("invoke", "relu(x)");
  p.op("widened(Tensor[] x) -> Tensor(out)").set("autocast", "float32").set("invoke", "concat(x)");
  p.op("seeded(Tensor x, int64_t seed, int[] more) -> Tensor(out)")
      .rule("... -> ...")
      .backward("seeded_grad")
      .kernel(seeded);
  p.op("seeded_grad(Tensor out_grad, int64_t seed, int[] more) -> Tensor(x_grad)").kernel(seeded);
  p.op("take_log() -> Tensor(out)").rule("-> ?n").out_dtype("out: int64").kernel(take_log);
  p.op("number(int64_t tag) -> Tensor(out)")
      .rule("-> ")
      .out_dtype("out: float32")
      .effectful()
      .kernel(number);
  p.op("noise(Tensor x, int64_t tag) -> Tensor(out), Tensor(factor)")
      .rule("... -> ..., ")
      .intermediate("factor")
      .inplace("x -> out")
      .effectful()
      .backward("noise_grad")
      .kernel(noise);
  p.op("noise_grad(Tensor factor, Tensor out_grad, int64_t tag) -> Tensor(x_grad)")
      .rule(", ... -> ...")
      .effectful()
      .kernel(noise_grad);

  // A view whose gradient is not a view's.
  p.op("reverse_gradient(Tensor x) -> Tensor(out)")
      .rule("... -> ...")
      .view("x -> out")
      .backward("negate");
  p.op("negate(Tensor out_grad) -> Tensor(x_grad)").rule("... -> ...").kernel(negate);
}
