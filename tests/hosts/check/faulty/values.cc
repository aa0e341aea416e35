// Kernels that are right on ordinary values and wrong on some others. Each op's reference kernel is
// written in the ordinary way, and its second kernel has one flaw.
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <string>

#include "faulty.h"

namespace faulty {
namespace {

using Row = std::span<const float>;

// ---- One element from one

float relu(float x) { return x < 0 ? 0 : x; }
float relu_without_nan(float x) { return x > 0 ? x : 0; }
float relu_by_product(float x) { return x * static_cast<float>(x > 0); }
float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }
float sigmoid_by_ratio(float x) { return std::exp(x) / (1 + std::exp(x)); }
float sigmoid_slightly_off(float x) { return sigmoid(x) * 1.0001F; }
float gelu(float x) { return x * (1 + std::erf(x * 0.70710678F)) / 2; }
float gelu_by_tanh(float x) { return x * sigmoid(1.5957691F * (x + 0.044715F * x * x * x)); }
float exponential(float x) { return std::exp(x); }
float clamped_exponential(float x) { return std::exp(x > 88 ? 88 : x); }

template <float (*Function)(float)>
void each(Row x, float* out) {
  std::ranges::transform(x, out, Function);
}

// ---- A row from a row

float largest(Row x, float start = -INFINITY) {
  for (const float value : x) start = value > start || std::isnan(value) ? value : start;
  return start;
}

void softmax_from(Row x, float* out, float shift, size_t summed) {
  float total = 0;
  for (const float value : x.first(summed)) total += std::exp(value - shift);
  for (const float value : x) *out++ = std::exp(value - shift) / total;
}

void softmax(Row x, float* out) { softmax_from(x, out, largest(x), x.size()); }
void softmax_without_max(Row x, float* out) { softmax_from(x, out, 0, x.size()); }
void softmax_from_zero(Row x, float* out) { softmax_from(x, out, largest(x, 0), x.size()); }

template <size_t Long>
void softmax_without_tail(Row x, float* out) {
  softmax_from(x, out, largest(x), x.size() > Long ? x.size() / 2 * 2 : x.size());
}

// While all elements so far are masked, it subtracts -inf from -inf.
void softmax_online(Row x, float* out) {
  float top = -INFINITY;
  double total = 0;
  for (const float value : x) {
    const float next = std::max(top, value);
    total = total * std::exp(top - next) + std::exp(value - next);
    top = next;
  }
  for (const float value : x) *out++ = std::exp(value - top) / total;
}

double mean(Row x) { return std::accumulate(x.begin(), x.end(), 0.0) / x.size(); }

void normalize_with(Row x, float* out, float epsilon) {
  const float middle = mean(x);
  double squares = 0;
  for (const float value : x) squares += (value - middle) * (value - middle);
  for (const float value : x) *out++ = (value - middle) / std::sqrt(squares / x.size() + epsilon);
}

void normalize(Row x, float* out) { normalize_with(x, out, 1e-6F); }
void normalize_with_other_epsilon(Row x, float* out) { normalize_with(x, out, 2e-6F); }

void normalize_in_one_pass(Row x, float* out) {
  const float middle = mean(x);
  double squares = 0;
  for (const float value : x) squares += value * value;
  const float variance = std::max<float>(squares / x.size() - middle * middle, 0);
  for (const float value : x) *out++ = (value - middle) / std::sqrt(variance + 1e-6F);
}

template <void (*Function)(Row, float*)>
void by_rows(Context& /*ctx*/, In<float> x, Out<float> out) {
  for (int64_t i = 0; i < x.numel(); i += x.dim(1)) {
    Function(Row(x.data() + i, x.dim(1)), out.data() + i);
  }
}

// ---- A number from a vector

template <class T, class Total, class Result = T>
void sum(Context& /*ctx*/, In<T> x, Out<Result> out) {
  *out.data() = std::accumulate(x.data(), x.data() + x.numel(), Total{});
}

template <float Start>
void max_from(Context& /*ctx*/, In<float> x, Out<float> out) {
  *out.data() = x.numel() == 0 ? 0 : largest(Row(x.data(), x.numel()), Start);
}

void max_without_nan(Context& /*ctx*/, In<float> x, Out<float> out) {
  *out.data() = x.numel() == 0 ? 0 : *std::max_element(x.data(), x.data() + x.numel());
}

// ---- Integers, and ops with no second kernel

template <class T, class Through>
void negate(Context& /*ctx*/, In<T> x, Out<T> out) {
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = -static_cast<Through>(x.data()[i]);
}

template <class T>
void softplus_without_max(Context& /*ctx*/, In<T> x, Out<T> out) {
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = std::log1p(std::exp(x.data()[i]));
}

void sigmoid_grad_by_ratio(Context& /*ctx*/, In<float> x, In<float> dy, Out<float> dx) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    const float e = std::exp(-x.data()[i]);
    dx.data()[i] = dy.data()[i] * (e / (1 + e) / (1 + e));
  }
}

}  // namespace

void add_value_ops(opdock::PluginBuilder& p) {
  const auto declare = [&](const std::string& name, const char* rule, const char* fault) {
    return p.op((name + "(Tensor x) -> Tensor(out)").c_str()).doc(fault).rule(rule);
  };
  const auto add = [&](const char* name, const char* rule, auto right, auto wrong) {
    return declare(name, rule, "disagreement")
        .kernel(right)
        .kernel(wrong, opdock::KernelOptions().priority(1).label("wrong"));
  };
  const char* rows = "n !c -> n c";
  add("drops_nan", rows, by_rows<each<relu>>, by_rows<each<relu_without_nan>>);
  add("multiplies_infinity_by_zero", rows, by_rows<each<relu>>, by_rows<each<relu_by_product>>);
  add("divides_infinities", rows, by_rows<each<sigmoid>>, by_rows<each<sigmoid_by_ratio>>);
  add("is_slightly_off", rows, by_rows<each<sigmoid>>, by_rows<each<sigmoid_slightly_off>>);
  add("poses_as_gelu", rows, by_rows<each<gelu>>, by_rows<each<gelu_by_tanh>>);
  add("never_overflows", rows, by_rows<each<exponential>>, by_rows<each<clamped_exponential>>);
  add("keeps_the_max", rows, by_rows<softmax>, by_rows<softmax_without_max>);
  add("starts_the_max_at_zero", rows, by_rows<softmax>, by_rows<softmax_from_zero>);
  add("stumbles_on_a_mask", rows, by_rows<softmax>, by_rows<softmax_online>);
  add("loses_a_tail_past_1024", rows, by_rows<softmax>, by_rows<softmax_without_tail<1024>>);
  add("loses_a_tail_past_65536", rows, by_rows<softmax>, by_rows<softmax_without_tail<65536>>);
  add("has_one_pass_variance", rows, by_rows<normalize>, by_rows<normalize_in_one_pass>);
  add("has_another_epsilon", rows, by_rows<normalize>, by_rows<normalize_with_other_epsilon>);

  const char* reduces = "!n ->";
  add("keeps_a_running_total", reduces, sum<float, double>, sum<float, float>);
  add("skips_nan_in_max", reduces, max_from<-INFINITY>, max_without_nan);
  add("starts_the_max_finite", reduces, max_from<-INFINITY>,
      max_from<std::numeric_limits<float>::lowest()>);
  add("adds_in_int32", reduces, sum<int32_t, int64_t, int64_t>, sum<int32_t, int32_t, int64_t>)
      .out_dtype("int64");
  add("goes_through_float", "n -> n", negate<int32_t, int32_t>, negate<int32_t, float>);
  add("goes_through_double", "n -> n", negate<int64_t, int64_t>, negate<int64_t, double>);

  declare("overflows_on_the_way", "n -> n", "disagreement")
      .kernel(softplus_without_max<float>)
      .kernel(softplus_without_max<double>);
  declare("has_nan_for_a_gradient", rows, "wrong-gradient")
      .backward("has_nan_for_a_gradient_grad")
      .kernel(by_rows<each<sigmoid>>);
  p.op("has_nan_for_a_gradient_grad(Tensor x, Tensor out_grad) -> Tensor(x_grad)")
      .kernel(sigmoid_grad_by_ratio);
}

}  // namespace faulty
