// Ops that let the tests see what the command line has passed.
#include <opdock/plugin.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace {

using namespace opdock;

void copy(Context& /*ctx*/, In<void> x, Out<void> out) {
  std::memcpy(out.data(), x.data(), x.numel() * x.dtype().size());
}

void copy_and_double(Context& /*ctx*/, In<float> x, Out<float> same, Out<float> helper,
                     Out<float> twice) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    same.data()[i] = x.data()[i];
    helper.data()[i] = -x.data()[i];
    twice.data()[i] = 2 * x.data()[i];
  }
}

void increment(Context& /*ctx*/, In<float> x, Out<float> out) {
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = x.data()[i] + 1;
}

void narrow(Context& /*ctx*/, In<float> x, Out<BFloat16> out) {
  std::copy_n(x.data(), x.numel(), out.data());
}

std::string scalar_text(Scalar scalar) {
  if (scalar.is_bool()) return text("bool ", scalar.to<int>());
  if (scalar.is_integer()) return text("int ", scalar.to<int64_t>());
  if (scalar.is_float()) return text("float ", scalar.to<double>());
  return text("complex ", scalar.to<Complex128>().real(), ' ', scalar.to<Complex128>().imag());
}

// Logs a line NAME=VALUE for each attribute.
void report(Context& ctx, bool flag, int64_t count, double real, std::string_view word,
            Scalar scalar, Span<const int64_t> ints, Span<const double> reals,
            List<std::string_view> words, DType dtype, Out<float> out) {
  std::string lines = text("\nflag=", flag, "\ncount=", count, "\nreal=", real, "\nword=", word,
                           "\nscalar=", scalar_text(scalar), "\nints=", ints, "\ndtype=", dtype,
                           "\nthreads=", ctx.thread_count(), "\nreals=");
  for (const double item : reals) lines += text('<', item, '>');
  lines += "\nwords=";
  for (const std::string_view item : words) lines += text('<', item, '>');
  ctx.log(LogLevel::warning, lines);
  ctx.log(LogLevel::debug, "a remark");
  *out.data() = 0;
}

void explode(Context& ctx, In<float> x, std::string_view how, Out<float> out) {
  *out.data() = 1;
  if (how == "exception") throw std::runtime_error("the kernel gave up");
  if (how == "int") throw 7;
  ctx.parallel_for(x.numel(), 1, [&](int64_t /*begin*/, int64_t end) {
    if (end == x.numel()) throw std::runtime_error("a worker gave up");
  });
}

}  // namespace

OPDOCK_PLUGIN(test, "2.5.0", p) {
  p.op("copy(Tensor x) -> Tensor(out)")
      .doc("Quote \", backslash \\, tab \t, bell \a, caf\xc3\xa9, Latin-1 \xe9.\nA second line.")
      .rule("... -> ...")
      .kernel(copy, KernelOptions().label("memcpy").priority(3));
  p.op("pair(Tensor x) -> Tensor(same), Tensor(helper), Tensor(twice)")
      .rule("... -> ..., ..., ...")
      .intermediate("helper")
      .kernel(copy_and_double);
  p.op("increment(Tensor x) -> Tensor(out)")
      .rule("... -> ...")
      .inplace("x -> out")
      .kernel(increment);
  p.op("narrow(Tensor x) -> Tensor(out)")
      .rule("... -> ...")
      .out_dtype("out: bfloat16")
      .kernel(narrow);
  p.op("report(bool flag = false, int64_t count = 3, double real = 0.25, str word = \"a\\\"b\", "
       "Scalar scalar = 1, IntArray ints = {2, -1}, double[] reals = {0.5}, str[] words = {}, "
       "DataType dtype = DataType::FLOAT32) -> Tensor(out)")
      .rule("->")
      .out_dtype("out: float32")
      .effectful()
      .kernel(report);
  p.op("explode(Tensor x, str how) -> Tensor(out)").rule("... -> ...").kernel(explode);
}
