// The plugin's entry, and faults of shapes, strides, attributes, dtypes and rules.
#include "faulty.h"

#include <cmath>
#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

namespace faulty {
namespace {

using opdock::StridedIn;

template <class T>
void nearly_copy(Context&, In<T> x, Out<T> out) {
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = x.data()[i] * 1.002;
}

void copy_but_for_tails(Context& ctx, In<float> x, Out<float> out) {
  copy(ctx, x, out);
  if (x.numel() > 32 && x.numel() % 16 != 0) out.data()[x.numel() - 1] = 0;
}

void row_sums(Context&, In<float> x, Out<float> out) {
  for (int64_t i = 0; i < out.numel(); ++i)
    out.data()[i] = std::accumulate(x.data() + i * x.dim(1), x.data() + (i + 1) * x.dim(1), 0.0F);
}

void first_of_rows(Context&, In<float> x, Out<float> out) {
  for (int64_t i = 0; i < out.numel(); ++i) out.data()[i] = x.data()[i * x.dim(1)];
}

void divides_by_width(Context&, In<float> x, Out<float> out) {
  const int64_t rows = x.numel() / x.dim(1);
  std::fill_n(out.data(), out.numel(), static_cast<float>(rows));
}

void ignores_strides(Context&, StridedIn<float> x, Out<float> out) {
  std::copy_n(x.data(), x.numel(), out.data());
}

void ignores_the_inner_stride(Context&, StridedIn<float> x, Out<float> out) {
  for (int64_t i = 0; i < x.dim(0); ++i)
    std::copy_n(x.data() + i * x.stride(0), x.dim(1), out.data() + i * x.dim(1));
}

void ignores_output_strides(Context&, In<float> x, opdock::StridedOut<float> out) {
  std::copy_n(x.data(), x.numel(), out.data());
}

void reverse(Context&, In<float> x, Out<float> out) {
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = x.data()[x.numel() - 1 - i];
}

void rectify(Context&, In<float> x, Out<float> out) {
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = std::max(x.data()[i], 0.0F);
}

void allocates_too_much(Context& ctx, In<float> x, opdock::Pending<Out<float>> pending) {
  const Out<float> out = ctx.allocate(pending, {x.numel(), 3});
  std::fill_n(out.data(), out.numel(), 0);
}

void computes_with_unknowns(opdock::InferContext&, opdock::Meta x, opdock::MetaOut out) {
  out.set_dim(0, x.raw()->dims[0] + 2);
}

void zeros(Context&, In<float>, Out<float> out) { std::fill_n(out.data(), out.numel(), 0); }

void by_mode(Context& ctx, In<float> x, std::string_view mode, Out<float> out) {
  opdock::require(mode == "plain" || mode == "quick", "mode must be plain or quick");
  std::copy_n(x.data(), x.numel() - (mode == "quick" ? 1 : 0), out.data());
}

void by_count(Context& ctx, In<float> x, int count, Out<float> out) {
  copy(ctx, x, out);
  if (count == 3) touch(x.data() + x.numel());
}

void keeps_its_first_factor(Context&, In<float> x, double factor, Out<float> out) {
  static const double first = factor;
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = x.data()[i] * first;
}

void with_optional_output(Context& ctx, In<float> x, Out<float> out,
                          std::optional<Out<float>> extra) {
  if (!extra) std::abort();
  copy(ctx, x, out), copy(ctx, x, *extra);
}

void refuses(Context&, In<float>, Out<float>) { opdock::require(false, "never"); }

void keeps_eight_sizes(Context& ctx, In<float> x, Out<float> out) {
  if (x.rank() > 8) std::abort();
  copy(ctx, x, out);
}

template <class T>
void root(Context&, In<T> x, Out<T> out) {
  std::transform(x.data(), x.data() + x.numel(), out.data(),
                 [](T value) { return std::sqrt(sizeof(T) == 4 ? std::abs(value) : value); });
}

void gather(Context&, In<float> x, In<int64_t> index, Out<float> out) {
  for (int64_t i = 0; i < out.numel(); ++i) out.data()[i] = x.data()[index.data()[i]];
}

void add_flat(Context&, In<float> x, StridedIn<float> y, Out<float> out) {
  for (int64_t i = 0; i < out.numel(); ++i) out.data()[i] = x.data()[i] + y.data()[i];
}

void throws_if_long(Context& ctx, In<float> x, Out<float> out) {
  std::vector<int> counts(100);
  ++counts.at(x.numel());
  copy(ctx, x, out);
}

void add_other_ops(opdock::PluginBuilder& p) {
  const auto op = [&](const std::string& name, const char* fault, const char* rule) {
    return p.op((name + "(Tensor x) -> Tensor(out)").c_str()).doc(fault).rule(rule);
  };
  op("reads_if_empty", "out-of-bounds-read", "n !c -> n").kernel(first_of_rows);
  op("crashes_if_empty", "crash", "!n !c -> n").kernel(divides_by_width);
  op("ignores_strides", "ignored-strides", "... -> ...").kernel(ignores_strides);
  op("ignores_the_inner_stride", "ignored-strides", "n c -> n c").kernel(ignores_the_inner_stride);
  op("ignores_output_strides", "ignored-strides", "... -> ...").kernel(ignores_output_strides);
  op("reverses_in_place", "wrong-in-place", "!n -> n").inplace("x -> out").kernel(reverse);
  op("reads_what_it_disowns", "undeclared-read", "n -> n")
      .set("no_need_buffer", "x")
      .kernel(copy<float>);
  op("allocates_too_much", "wrong-shape", "!n -> ?m 2").kernel(allocates_too_much);
  op("computes_with_unknowns", "wrong-shape", "_ -> _").infer(computes_with_unknowns).kernel(zeros);
  op("differs_by_dtype", "disagreement", "... -> ...")
      .kernel(nearly_copy<float>)
      .kernel(copy<double>);
  op("differs_in_integers", "disagreement", "n -> n")
      .kernel(copy<int64_t>)
      .kernel(+[](Context&, In<int32_t> x, Out<int32_t> out) {
        std::transform(x.data(), x.data() + x.numel(), out.data(),
                       [](int32_t v) { return std::abs(v); });
      });
  op("differs_when_tuned", "disagreement", "!n -> n")
      .kernel(copy<float>)
      .kernel(copy_but_for_tails, opdock::KernelOptions().priority(5).label("tuned"));
  op("shards_what_must_be_whole", "wrong-sharding", "n -> n").kernel(reverse);
  op("names_the_wrong_reducer", "wrong-sharding", "n c -> n; max c").kernel(row_sums);
  op("takes_a_sum_for_a_mean", "wrong-sharding", "n c -> n; mean c").kernel(row_sums);
  op("claims_to_be_linear", "wrong-linearity", "... -> ...").linear("x").kernel(rectify);
  op("refuses_its_example", "refused-example", "n -> n").example("x=float32[2]").kernel(refuses);
  p.op("fails_in_one_mode(Tensor x, str mode = \"plain\") -> Tensor(out)")
      .doc("unwritten-output")
      .rule("!n -> n")
      .kernel(by_mode);
  p.op("fails_at_three(Tensor x, int count = 1) -> Tensor(out)")
      .doc("out-of-bounds-read")
      .rule("n -> n")
      .kernel(by_count);
  p.op("needs_its_optional_output(Tensor x) -> Tensor(out), Tensor(extra)")
      .doc("crash")
      .rule("n -> n, n")
      .kernel(with_optional_output);
  p.op("keeps_its_first_factor(Tensor x, double factor = 2) -> Tensor(out)")
      .doc("earlier-call")
      .rule("n -> n")
      .kernel(keeps_its_first_factor);
  op("keeps_eight_sizes", "crash", "... -> ...").kernel(keeps_eight_sizes);
  op("is_nan_in_float64", "disagreement", "n -> n").kernel(root<float>).kernel(root<double>);
  p.op("trusts_its_indices(Tensor x, Tensor index) -> Tensor(out)")
      .doc("out-of-bounds-read")
      .rule("n, k -> k")
      .kernel(gather);
  p.op("ignores_broadcasting(Tensor x, Tensor y) -> Tensor(out)")
      .doc("ignored-strides")
      .rule("..., ... -> ...")
      .kernel(add_flat);
  op("accepts_nothing", "", "n -> n").kernel(refuses);
  op("throws_if_long", "", "n -> n").kernel(throws_if_long);
}

}  // namespace
}  // namespace faulty

OPDOCK_PLUGIN(faulty, "1.0.0", p) {
  faulty::add_vector_ops(p);
  faulty::add_value_ops(p);
  faulty::add_gradient_ops(p);
  faulty::add_device_ops(p);
  faulty::add_other_ops(p);
}
