#include "standard/axes.h"
#include "standard/elements.h"
#include "standard/loops/parallel.h"
#include "standard_ops.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

namespace standard_ops {
namespace {

// x is taken as a matrix, whose rows are normalised.
int64_t row_width(const TensorView& x, int begin_norm_axis) {
  int64_t width = 1;
  for (int i = normalize_axis(begin_norm_axis, x.rank()); i < x.rank(); ++i) width *= x.dim(i);
  return width;
}

template <class T>
double element_or(const std::optional<In<T>>& tensor, int64_t index, double otherwise) {
  return tensor ? static_cast<double>(tensor->data()[index]) : otherwise;
}

// Gives the elements of a row mean 0 and variance 1.
struct Normalizer {
  Normalizer(double row_mean, double variance, double epsilon)
      : mean(row_mean), factor(1 / std::sqrt(variance + epsilon)) {}
  double operator()(double value) const { return (value - mean) * factor; }

  double mean;
  double factor;
};

template <class T>
void layer_norm(Context& ctx, In<T> x, std::optional<In<T>> scale, std::optional<In<T>> bias,
                double epsilon, int begin_norm_axis, Out<T> out, Out<Wide<T>> means,
                Out<Wide<T>> variances) {
  const int64_t width = row_width(x, begin_norm_axis);
  parallel_items(ctx, means.numel(), 4 * width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* values = x.data() + row * width;
      // Measured from the first element, the mean of equal values is exact.
      const double origin = width > 0 ? static_cast<double>(values[0]) : 0;
      double distance = 0;
      for (int64_t j = 0; j < width; ++j) distance += values[j] - origin;
      const double mean = origin + distance / width;
      double variance = 0;
      for (int64_t j = 0; j < width; ++j) variance += (values[j] - mean) * (values[j] - mean);
      variance /= width;

      const Normalizer normalize(mean, variance, epsilon);
      for (int64_t j = 0; j < width; ++j) {
        out.data()[row * width + j] =
            static_cast<T>(normalize(values[j]) * element_or(scale, j, 1) + element_or(bias, j, 0));
      }
      means.data()[row] = mean;
      variances.data()[row] = variance;
    }
  });
}

// What the three gradients are made from.
template <class T>
struct Gradients {
  const T* x;
  const T* out_grad;
  const Wide<T>* means;
  const Wide<T>* variances;
  double epsilon;
  int64_t rows;
  int64_t width;

  Normalizer normalizer(int64_t row) const { return {means[row], variances[row], epsilon}; }

  // The gradient of the normalised row, less its parts along a constant and along that row.
  void write_x_row(int64_t row, const std::optional<In<T>>& scale, T* x_grad) const {
    const Normalizer normalize = normalizer(row);
    const int64_t first = row * width;
    const auto grad = [&](int64_t j) { return out_grad[first + j] * element_or(scale, j, 1); };
    double along_constant = 0;
    double along_row = 0;
    for (int64_t j = 0; j < width; ++j) {
      along_constant += grad(j);
      along_row += grad(j) * normalize(x[first + j]);
    }
    for (int64_t j = 0; j < width; ++j) {
      const double removed = (along_constant + along_row * normalize(x[first + j])) / width;
      x_grad[first + j] = static_cast<T>((grad(j) - removed) * normalize.factor);
    }
  }

  static constexpr int64_t band = 64;

  // Up to `band` columns. Either result may be null.
  void write_columns(int64_t first, T* scale_grad, T* bias_grad) const {
    const int64_t count = std::min(band, width - first);
    std::array<double, band> of_scale{};
    std::array<double, band> of_bias{};
    for (int64_t row = 0; row < rows; ++row) {
      const Normalizer normalize = normalizer(row);
      for (int64_t j = 0, i = row * width + first; j < count; ++j, ++i) {
        of_scale[j] += out_grad[i] * normalize(x[i]);
        of_bias[j] += out_grad[i];
      }
    }
    for (int64_t j = 0; j < count; ++j) {
      if (scale_grad != nullptr) scale_grad[first + j] = static_cast<T>(of_scale[j]);
      if (bias_grad != nullptr) bias_grad[first + j] = static_cast<T>(of_bias[j]);
    }
  }
};

template <class T>
void layer_norm_grad(Context& ctx, In<T> x, std::optional<In<T>> scale, In<Wide<T>> means,
                     In<Wide<T>> variances, In<T> out_grad, double epsilon, int begin_norm_axis,
                     std::optional<Out<T>> x_grad, std::optional<Out<T>> scale_grad,
                     std::optional<Out<T>> bias_grad) {
  const int64_t rows = means.numel();
  const int64_t width = row_width(x, begin_norm_axis);
  const Gradients<T> gradients{
      x.data(), out_grad.data(), means.data(), variances.data(), epsilon, rows, width};
  if (x_grad) {
    parallel_items(ctx, rows, 8 * width, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) gradients.write_x_row(row, scale, x_grad->data());
    });
  }
  if (!scale_grad && !bias_grad) return;
  constexpr int64_t band = Gradients<T>::band;
  parallel_items(ctx, (width + band - 1) / band, rows * band, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      gradients.write_columns(i * band, scale_grad ? scale_grad->data() : nullptr,
                              bias_grad ? bias_grad->data() : nullptr);
    }
  });
}

// scale and bias have the normalised axes, as in PyTorch, or are flat, as in Paddle.
void write_weight(RuleWriter& rule, const std::optional<Meta>& weight, int first, int rank) {
  if (!weight || !weight->has_rank()) {
    rule << " *";
    return;
  }
  const bool is_flat = weight->rank() == 1 && rank - first > 1;
  for (int i = first; i < rank; ++i) rule << (is_flat && i == first ? " (d" : " d") << i;
  if (is_flat) rule << ')';
}

}  // namespace

void layer_norm_rule(RuleWriter& rule, Meta x, std::optional<Meta> scale, std::optional<Meta> bias,
                     int begin_norm_axis) {
  const int rank = x.rank();
  require(begin_norm_axis >= -rank && begin_norm_axis < rank, "begin_norm_axis ", begin_norm_axis,
          " is out of range for x (shape ", x, ")");
  require(!(scale && scale->dtype().is_complex()) && !(bias && bias->dtype().is_complex()),
          "scale and bias can't be complex");
  const int first = normalize_axis(begin_norm_axis, rank);
  write_weight(rule << Factors{rank, AxisSet().set() << first} << ',', scale, first, rank);
  write_weight(rule << ',', bias, first, rank);
  rule << " ->" << Factors{rank} << ',' << Factors{first} << ',' << Factors{first};
}

// A variance overflows a 16-bit float too easily.
void layer_norm_infer(InferContext& /*ctx*/, Meta x, MetaOut /*out*/, MetaOut mean,
                      MetaOut variance) {
  if (!x.dtype().is_float() || x.dtype().size() != 2) return;
  mean.set_dtype(dtype_of<float>());
  variance.set_dtype(dtype_of<float>());
}

void layer_norm_kernels(KernelSet& kernels) {
  kernels.add(FloatTypes{}, [](auto t) { return &layer_norm<decltype(t)>; });
}

void layer_norm_grad_kernels(KernelSet& kernels) {
  kernels.add(FloatTypes{}, [](auto t) { return &layer_norm_grad<decltype(t)>; });
}

}  // namespace standard_ops
