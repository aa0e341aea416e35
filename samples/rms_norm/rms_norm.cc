// RMS normalisation over the last axis, with its gradient. This command builds the plugin:
//
//   c++ -std=c++17 -O2 -shared -fPIC $(opdock config --cflags) rms_norm.cc -o rms_norm.so
#include <opdock/plugin.h>

#include <cmath>

namespace {

using opdock::Context;
using opdock::In;
using opdock::Out;

// Sums are kept in double, where the square of a float neither overflows nor drowns the others.
template <class T>
double inverse_rms(const T* row, int64_t width, double epsilon) {
  double sum = 0;
  for (int64_t j = 0; j < width; ++j) sum += static_cast<double>(row[j]) * row[j];
  return 1 / std::sqrt(sum / width + epsilon);
}

// The host has checked the shapes against the rule, made the inputs row-major and allocated `out`.
// It runs no kernel for empty outputs, so the width is never 0.
template <class T>
void rms_norm(Context& ctx, In<T> x, In<T> weight, double epsilon, Out<T> out) {
  opdock::require(epsilon >= 0, "epsilon must be at least 0, but it is ", epsilon);
  const int64_t width = x.dim(-1);
  ctx.parallel_for(x.numel() / width, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const T* row = x.data() + i * width;
      T* result = out.data() + i * width;
      const double scale = inverse_rms(row, width, epsilon);
      for (int64_t j = 0; j < width; ++j) result[j] = row[j] * scale * weight.data()[j];
    }
  });
}

template <class T>
void rms_norm_grad(Context& ctx, In<T> x, In<T> weight, In<T> out_grad, double epsilon,
                   Out<T> x_grad, Out<T> weight_grad) {
  const int64_t width = x.dim(-1);
  const int64_t rows = x.numel() / width;
  const T* w = weight.data();
  double* scales = ctx.scratch<double>(rows);

  // With g = out_grad * weight, a row's gradient is scale * (g - x * scale^2 * mean(g * x)).
  ctx.parallel_for(rows, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const T* row = x.data() + i * width;
      const T* dy = out_grad.data() + i * width;
      T* dx = x_grad.data() + i * width;
      const double scale = scales[i] = inverse_rms(row, width, epsilon);
      double dot = 0;
      for (int64_t j = 0; j < width; ++j) dot += static_cast<double>(dy[j]) * w[j] * row[j];
      const double slope = scale * scale * dot / width;
      for (int64_t j = 0; j < width; ++j) {
        dx[j] = scale * (static_cast<double>(dy[j]) * w[j] - row[j] * slope);
      }
    }
  });

  // The weight's gradient sums over rows. Threads share out the columns, and each adds its rows in
  // order, so the result has the same bits however the loop is cut.
  double* sums = ctx.scratch<double>(width);
  ctx.parallel_for(width, [&](int64_t begin, int64_t end) {
    for (int64_t j = begin; j < end; ++j) sums[j] = 0;
    for (int64_t i = 0; i < rows; ++i) {
      const T* row = x.data() + i * width;
      const T* dy = out_grad.data() + i * width;
      for (int64_t j = begin; j < end; ++j) sums[j] += scales[i] * row[j] * dy[j];
    }
    for (int64_t j = begin; j < end; ++j) weight_grad.data()[j] = sums[j];
  });
}

}  // namespace

OPDOCK_PLUGIN(sample, "1.0.0", p) {
  p.op("rms_norm(Tensor x, Tensor weight, double epsilon = 1e-6) -> Tensor(out)")
      .doc("x / sqrt(mean(x^2) + epsilon) * weight, with the mean over the last axis.")
      .rule("... !c, c -> ... c")
      .backward("rms_norm_grad")
      .kernel(rms_norm<float>)
      .kernel(rms_norm<double>);
  p.op("rms_norm_grad(Tensor x, Tensor weight, Tensor out_grad, double epsilon = 1e-6)"
       " -> Tensor(x_grad), Tensor(weight_grad)")
      .kernel(rms_norm_grad<float>)
      .kernel(rms_norm_grad<double>);
#ifdef WITH_CUDA
  void add_cuda_kernels(opdock::PluginBuilder&);  // in rms_norm.cu
  add_cuda_kernels(p);
#endif
}
