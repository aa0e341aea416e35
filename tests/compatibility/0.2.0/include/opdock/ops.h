// The ops of the plugin standard, as C++ functions. They use opdock::Runtime::shared(), follow its
// reloads, may be called from any thread, and throw opdock::Error.
// Written by `opdock gen`: edit the YAML, not this.
#pragma once

#include <opdock/api_support.h>

namespace opdock::ops {

using opdock::Tensor;

// max(x, 0).
inline Tensor relu(const Tensor& x);

// max(x, 0).
// Returns x (overwritten).
inline Tensor& relu_(Tensor& x);

// x times the normal distribution function at x, or that function's approximation by tanh.
inline Tensor gelu(const Tensor& x, bool approximate = false);

// x * sigmoid(x).
inline Tensor silu(const Tensor& x);

// x + y, with broadcasting and promotion.
inline Tensor add(const Tensor& x, const Tensor& y);

// x + y, with broadcasting and promotion.
// Returns x (overwritten).
inline Tensor& add_(Tensor& x, const Tensor& y);

// x - y, with broadcasting and promotion.
inline Tensor subtract(const Tensor& x, const Tensor& y);

// x - y, with broadcasting and promotion.
// Returns x (overwritten).
inline Tensor& subtract_(Tensor& x, const Tensor& y);

// x * y, with broadcasting and promotion.
inline Tensor multiply(const Tensor& x, const Tensor& y);

// x * y, with broadcasting and promotion.
// Returns x (overwritten).
inline Tensor& multiply_(Tensor& x, const Tensor& y);

// x / y, with broadcasting and promotion. Integers round toward zero, and y must not be 0.
inline Tensor divide(const Tensor& x, const Tensor& y);

// x / y, with broadcasting and promotion. Integers round toward zero, and y must not be 0.
// Returns x (overwritten).
inline Tensor& divide_(Tensor& x, const Tensor& y);

// scale * x + bias, or scale * (x + bias), in the dtype of x.
inline Tensor scale(
    const Tensor& x, opdock::ScalarArg scale = 1.0, opdock::ScalarArg bias = 0.0,
    bool bias_after_scale = true);

// scale * x + bias, or scale * (x + bias), in the dtype of x.
// Returns x (overwritten).
inline Tensor& scale_(
    Tensor& x, opdock::ScalarArg scale = 1.0, opdock::ScalarArg bias = 0.0,
    bool bias_after_scale = true);

// The complex conjugate of x, or a copy if x is real.
inline Tensor conj(const Tensor& x);

// softmax(scale * q k^T + mask) v, for tensors of shape [batch, heads, length, size]. A bool mask
// is true where a query attends to a key. The default scale stands for 1 / sqrt(size).
inline Tensor attention(
    const Tensor& q, const Tensor& k, const Tensor& v,
    const std::optional<Tensor>& mask = std::nullopt, bool is_causal = false,
    double scale = std::numeric_limits<double>::infinity());

// A copy of x in another dtype.
inline Tensor cast(const Tensor& x, opdock::DType dtype);

// Whether x > y, with broadcasting and promotion.
inline Tensor greater_than(const Tensor& x, const Tensor& y);

// Whether x < y, with broadcasting and promotion.
inline Tensor less_than(const Tensor& x, const Tensor& y);

// Writes 1 over x where x > y, and 0 elsewhere.
// Returns x (overwritten).
inline Tensor& greater_than_(Tensor& x, const Tensor& y);

// Writes 1 over x where x < y, and 0 elsewhere.
// Returns x (overwritten).
inline Tensor& less_than_(Tensor& x, const Tensor& y);

// Row i of weight for each index i in x, or zeros where i is padding_idx.
inline Tensor embedding(
    const Tensor& x, const Tensor& weight, int64_t padding_idx = -1, bool sparse = false);

// A tensor with one value everywhere.
inline Tensor full(
    opdock::IntArrayArg shape, opdock::ScalarArg value,
    opdock::DType dtype = opdock::dtype_of<float>(), opdock::Device place = opdock::Device::cpu());

// Gives x mean 0 and variance 1 over the axes from begin_norm_axis on, then scales and shifts.
inline Tensor layer_norm(
    const Tensor& x, const std::optional<Tensor>& scale = std::nullopt,
    const std::optional<Tensor>& bias = std::nullopt, double epsilon = 1e-05,
    int begin_norm_axis = 1);

// Gives x mean 0 and variance 1 over the axes from begin_norm_axis on, then scales and shifts.
// Returns out, mean, variance.
inline std::tuple<Tensor, Tensor, Tensor> layer_norm_intermediate(
    const Tensor& x, const std::optional<Tensor>& scale = std::nullopt,
    const std::optional<Tensor>& bias = std::nullopt, double epsilon = 1e-05,
    int begin_norm_axis = 1);

// The indices of the elements that are not zero, one row for each, in row-major order.
inline Tensor nonzero(const Tensor& condition);

// The sum over some axes, or all if none is given. Without a dtype, integers add up in 64 bits.
inline Tensor sum(
    const Tensor& x, opdock::IntArrayArg axis = {}, opdock::DType dtype = {}, bool keepdim = false);

// The mean over some axes, or all if none is given.
inline Tensor mean(const Tensor& x, opdock::IntArrayArg axis = {}, bool keepdim = false);

// The maximum over some axes, or all if none is given. That of nothing is the lowest value.
inline Tensor max(const Tensor& x, opdock::IntArrayArg axis = {}, bool keepdim = false);

// A view of x in another shape, where 0 keeps the size of that axis and -1 takes what is left.
// Returns out (a view of x).
inline Tensor reshape(const Tensor& x, opdock::IntArrayArg shape);

// x / sqrt(mean(x * x) + epsilon) * weight, with the mean over the last axis.
inline Tensor rms_norm(
    const Tensor& x, const std::optional<Tensor>& weight = std::nullopt, double epsilon = 1e-06);

// One row for each sequence in the LoD of x, by AVERAGE, SUM, SQRT, MAX, FIRST or LAST.
inline Tensor sequence_pool(
    const Tensor& x, bool is_test = false, std::string_view pooltype = "AVERAGE",
    double pad_value = 0.0);

// One row for each sequence in the LoD of x, by AVERAGE, SUM, SQRT, MAX, FIRST or LAST.
// Returns out, max_index (may be empty).
inline std::tuple<Tensor, Tensor> sequence_pool_intermediate(
    const Tensor& x, bool is_test = false, std::string_view pooltype = "AVERAGE",
    double pad_value = 0.0);

// Subtracts learning_rate * grad from param, in place. grad is dense or selected rows.
// Returns param (overwritten), master_param (overwritten).
inline std::tuple<Tensor&, std::optional<Tensor>&> sgd_(
    Tensor& param, const Tensor& learning_rate, const Tensor& grad,
    std::optional<Tensor>& master_param, bool multi_precision = false);

// exp(x) divided by its sum along an axis.
inline Tensor softmax(const Tensor& x, int axis);

// exp(x) divided by its sum along an axis.
// Returns x (overwritten).
inline Tensor& softmax_(Tensor& x, int axis);

// Copies of consecutive sections of x along an axis. One section may be -1, for the rest.
inline std::vector<Tensor> split(
    const Tensor& x, opdock::IntArrayArg sections, opdock::ScalarArg axis);

// Copies of num equal sections of x along an axis.
inline std::vector<Tensor> split_with_num(const Tensor& x, int num, opdock::ScalarArg axis);

// Joins tensors along an axis, with promotion.
inline Tensor concat(opdock::Span<const Tensor> x, opdock::ScalarArg axis = 0);

// Repeats x along each axis. The shorter of its shape and repeat_times gets leading ones.
inline Tensor tile(const Tensor& x, opdock::IntArrayArg repeat_times = {});

// A copy of x whose axis i is axis perm[i] of x.
inline Tensor transpose(const Tensor& x, opdock::Span<const int64_t> perm);

// Multiplies the operands and sums over the labels that the output lacks, as in "ij,jk->ik". With
// three or more operands, inner_cache keeps the intermediate results for the gradient.
inline Tensor einsum(opdock::Span<const Tensor> x, std::string_view equation);

// Multiplies the operands and sums over the labels that the output lacks, as in "ij,jk->ik". With
// three or more operands, inner_cache keeps the intermediate results for the gradient.
// Returns out, inner_cache (may be empty).
inline std::tuple<Tensor, Tensor> einsum_intermediate(
    opdock::Span<const Tensor> x, std::string_view equation);

// The steps that einsum would take for these operands, as the UTF-8 bytes of a JSON object.
inline Tensor einsum_path(opdock::Span<const Tensor> x, std::string_view equation);

// The matrix product over the last two axes, with the others broadcast. A vector counts as a row on
// the left and as a column on the right, and is never transposed.
inline Tensor matmul(
    const Tensor& x, const Tensor& y, bool transpose_x = false, bool transpose_y = false);

// activation(matmul(x, weight) + bias), where the activation is none, relu, gelu, gelu_tanh or
// silu. The weight is [in, out], or with transpose_weight [out, in].
inline Tensor fused_linear(
    const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = std::nullopt,
    std::string_view activation = "none", bool transpose_weight = false);

// The same functions for a runtime of your own, which must outlive this object.
class Api {
 public:
  explicit Api(const opdock::Runtime& runtime) : table_(runtime, 46) {}
  explicit Api(const opdock::Runtime&&) = delete;

  static const Api& shared() {
    static const Api* const api = new Api(opdock::Runtime::shared());
    return *api;
  }

  Tensor relu(const Tensor& x) const {
    return table_.call<Tensor>({0, "relu", "x"}, x);
  }

  Tensor& relu_(Tensor& x) const {
    table_.call<Tensor>({1, "relu_", "x"}, x);
    return x;
  }

  Tensor gelu(const Tensor& x, bool approximate = false) const {
    return table_.call<Tensor>({2, "gelu", "x, approximate"}, x, approximate);
  }

  Tensor silu(const Tensor& x) const {
    return table_.call<Tensor>({3, "silu", "x"}, x);
  }

  Tensor add(const Tensor& x, const Tensor& y) const {
    return table_.call<Tensor>({4, "add", "x, y"}, x, y);
  }

  Tensor& add_(Tensor& x, const Tensor& y) const {
    table_.call<Tensor>({5, "add_", "x, y"}, x, y);
    return x;
  }

  Tensor subtract(const Tensor& x, const Tensor& y) const {
    return table_.call<Tensor>({6, "subtract", "x, y"}, x, y);
  }

  Tensor& subtract_(Tensor& x, const Tensor& y) const {
    table_.call<Tensor>({7, "subtract_", "x, y"}, x, y);
    return x;
  }

  Tensor multiply(const Tensor& x, const Tensor& y) const {
    return table_.call<Tensor>({8, "multiply", "x, y"}, x, y);
  }

  Tensor& multiply_(Tensor& x, const Tensor& y) const {
    table_.call<Tensor>({9, "multiply_", "x, y"}, x, y);
    return x;
  }

  Tensor divide(const Tensor& x, const Tensor& y) const {
    return table_.call<Tensor>({10, "divide", "x, y"}, x, y);
  }

  Tensor& divide_(Tensor& x, const Tensor& y) const {
    table_.call<Tensor>({11, "divide_", "x, y"}, x, y);
    return x;
  }

  Tensor scale(
      const Tensor& x, opdock::ScalarArg scale = 1.0, opdock::ScalarArg bias = 0.0,
      bool bias_after_scale = true) const {
    return table_.call<Tensor>(
        {12, "scale", "x, scale, bias, bias_after_scale"}, x, scale, bias, bias_after_scale);
  }

  Tensor& scale_(
      Tensor& x, opdock::ScalarArg scale = 1.0, opdock::ScalarArg bias = 0.0,
      bool bias_after_scale = true) const {
    table_.call<Tensor>(
        {13, "scale_", "x, scale, bias, bias_after_scale"}, x, scale, bias, bias_after_scale);
    return x;
  }

  Tensor conj(const Tensor& x) const {
    return table_.call<Tensor>({14, "conj", "x"}, x);
  }

  Tensor attention(
      const Tensor& q, const Tensor& k, const Tensor& v,
      const std::optional<Tensor>& mask = std::nullopt, bool is_causal = false,
      double scale = std::numeric_limits<double>::infinity()) const {
    return table_.call<Tensor>(
        {15, "attention", "q, k, v, mask, is_causal, scale"}, q, k, v, mask, is_causal, scale);
  }

  Tensor cast(const Tensor& x, opdock::DType dtype) const {
    return table_.call<Tensor>({16, "cast", "x, dtype"}, x, dtype);
  }

  Tensor greater_than(const Tensor& x, const Tensor& y) const {
    return table_.call<Tensor>({17, "greater_than", "x, y"}, x, y);
  }

  Tensor less_than(const Tensor& x, const Tensor& y) const {
    return table_.call<Tensor>({18, "less_than", "x, y"}, x, y);
  }

  Tensor& greater_than_(Tensor& x, const Tensor& y) const {
    table_.call<Tensor>({19, "greater_than_", "x, y"}, x, y);
    return x;
  }

  Tensor& less_than_(Tensor& x, const Tensor& y) const {
    table_.call<Tensor>({20, "less_than_", "x, y"}, x, y);
    return x;
  }

  Tensor embedding(
      const Tensor& x, const Tensor& weight, int64_t padding_idx = -1, bool sparse = false) const {
    return table_.call<Tensor>(
        {21, "embedding", "x, weight, padding_idx, sparse"}, x, weight, padding_idx, sparse);
  }

  Tensor full(
      opdock::IntArrayArg shape, opdock::ScalarArg value,
      opdock::DType dtype = opdock::dtype_of<float>(),
      opdock::Device place = opdock::Device::cpu()) const {
    return table_.call<Tensor>(
        {22, "full", "shape, value, dtype, place"}, shape, value, dtype, place);
  }

  Tensor layer_norm(
      const Tensor& x, const std::optional<Tensor>& scale = std::nullopt,
      const std::optional<Tensor>& bias = std::nullopt, double epsilon = 1e-05,
      int begin_norm_axis = 1) const {
    return table_.call<Tensor>(
        {23, "layer_norm", "x, scale, bias, epsilon, begin_norm_axis"}, x, scale, bias, epsilon,
        begin_norm_axis);
  }

  std::tuple<Tensor, Tensor, Tensor> layer_norm_intermediate(
      const Tensor& x, const std::optional<Tensor>& scale = std::nullopt,
      const std::optional<Tensor>& bias = std::nullopt, double epsilon = 1e-05,
      int begin_norm_axis = 1) const {
    return table_.call<std::tuple<Tensor, Tensor, Tensor>>(
        {24, "layer_norm", "x, scale, bias, epsilon, begin_norm_axis"}, x, scale, bias, epsilon,
        begin_norm_axis);
  }

  Tensor nonzero(const Tensor& condition) const {
    return table_.call<Tensor>({25, "nonzero", "condition"}, condition);
  }

  Tensor sum(
      const Tensor& x, opdock::IntArrayArg axis = {}, opdock::DType dtype = {},
      bool keepdim = false) const {
    return table_.call<Tensor>({26, "sum", "x, axis, dtype, keepdim"}, x, axis, dtype, keepdim);
  }

  Tensor mean(const Tensor& x, opdock::IntArrayArg axis = {}, bool keepdim = false) const {
    return table_.call<Tensor>({27, "mean", "x, axis, keepdim"}, x, axis, keepdim);
  }

  Tensor max(const Tensor& x, opdock::IntArrayArg axis = {}, bool keepdim = false) const {
    return table_.call<Tensor>({28, "max", "x, axis, keepdim"}, x, axis, keepdim);
  }

  Tensor reshape(const Tensor& x, opdock::IntArrayArg shape) const {
    return table_.call<Tensor>({29, "reshape", "x, shape"}, x, shape);
  }

  Tensor rms_norm(
      const Tensor& x, const std::optional<Tensor>& weight = std::nullopt,
      double epsilon = 1e-06) const {
    return table_.call<Tensor>({30, "rms_norm", "x, weight, epsilon"}, x, weight, epsilon);
  }

  Tensor sequence_pool(
      const Tensor& x, bool is_test = false, std::string_view pooltype = "AVERAGE",
      double pad_value = 0.0) const {
    return table_.call<Tensor>(
        {31, "sequence_pool", "x, is_test, pooltype, pad_value"}, x, is_test, pooltype, pad_value);
  }

  std::tuple<Tensor, Tensor> sequence_pool_intermediate(
      const Tensor& x, bool is_test = false, std::string_view pooltype = "AVERAGE",
      double pad_value = 0.0) const {
    return table_.call<std::tuple<Tensor, Tensor>>(
        {32, "sequence_pool", "x, is_test, pooltype, pad_value"}, x, is_test, pooltype, pad_value);
  }

  std::tuple<Tensor&, std::optional<Tensor>&> sgd_(
      Tensor& param, const Tensor& learning_rate, const Tensor& grad,
      std::optional<Tensor>& master_param, bool multi_precision = false) const {
    table_.call<std::tuple<Tensor, Tensor>>(
        {33, "sgd_", "param, learning_rate, grad, master_param, multi_precision"}, param,
        learning_rate, grad, master_param, multi_precision);
    return {param, master_param};
  }

  Tensor softmax(const Tensor& x, int axis) const {
    return table_.call<Tensor>({34, "softmax", "x, axis"}, x, axis);
  }

  Tensor& softmax_(Tensor& x, int axis) const {
    table_.call<Tensor>({35, "softmax_", "x, axis"}, x, axis);
    return x;
  }

  std::vector<Tensor> split(
      const Tensor& x, opdock::IntArrayArg sections, opdock::ScalarArg axis) const {
    return table_.call<std::vector<Tensor>>({36, "split", "x, sections, axis"}, x, sections, axis);
  }

  std::vector<Tensor> split_with_num(const Tensor& x, int num, opdock::ScalarArg axis) const {
    return table_.call<std::vector<Tensor>>({37, "split_with_num", "x, num, axis"}, x, num, axis);
  }

  Tensor concat(opdock::Span<const Tensor> x, opdock::ScalarArg axis = 0) const {
    return table_.call<Tensor>({38, "concat", "x, axis"}, x, axis);
  }

  Tensor tile(const Tensor& x, opdock::IntArrayArg repeat_times = {}) const {
    return table_.call<Tensor>({39, "tile", "x, repeat_times"}, x, repeat_times);
  }

  Tensor transpose(const Tensor& x, opdock::Span<const int64_t> perm) const {
    return table_.call<Tensor>({40, "transpose", "x, perm"}, x, perm);
  }

  Tensor einsum(opdock::Span<const Tensor> x, std::string_view equation) const {
    return table_.call<Tensor>({41, "einsum", "x, equation"}, x, equation);
  }

  std::tuple<Tensor, Tensor> einsum_intermediate(
      opdock::Span<const Tensor> x, std::string_view equation) const {
    return table_.call<std::tuple<Tensor, Tensor>>({42, "einsum", "x, equation"}, x, equation);
  }

  Tensor einsum_path(opdock::Span<const Tensor> x, std::string_view equation) const {
    return table_.call<Tensor>({43, "einsum_path", "x, equation"}, x, equation);
  }

  Tensor matmul(
      const Tensor& x, const Tensor& y, bool transpose_x = false, bool transpose_y = false) const {
    return table_.call<Tensor>(
        {44, "matmul", "x, y, transpose_x, transpose_y"}, x, y, transpose_x, transpose_y);
  }

  Tensor fused_linear(
      const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = std::nullopt,
      std::string_view activation = "none", bool transpose_weight = false) const {
    return table_.call<Tensor>(
        {45, "fused_linear", "x, weight, bias, activation, transpose_weight"}, x, weight, bias,
        activation, transpose_weight);
  }

 private:
  opdock::OpTable table_;
};

inline Tensor relu(const Tensor& x) {
  return Api::shared().relu(x);
}

inline Tensor& relu_(Tensor& x) {
  return Api::shared().relu_(x);
}

inline Tensor gelu(const Tensor& x, bool approximate) {
  return Api::shared().gelu(x, approximate);
}

inline Tensor silu(const Tensor& x) {
  return Api::shared().silu(x);
}

inline Tensor add(const Tensor& x, const Tensor& y) {
  return Api::shared().add(x, y);
}

inline Tensor& add_(Tensor& x, const Tensor& y) {
  return Api::shared().add_(x, y);
}

inline Tensor subtract(const Tensor& x, const Tensor& y) {
  return Api::shared().subtract(x, y);
}

inline Tensor& subtract_(Tensor& x, const Tensor& y) {
  return Api::shared().subtract_(x, y);
}

inline Tensor multiply(const Tensor& x, const Tensor& y) {
  return Api::shared().multiply(x, y);
}

inline Tensor& multiply_(Tensor& x, const Tensor& y) {
  return Api::shared().multiply_(x, y);
}

inline Tensor divide(const Tensor& x, const Tensor& y) {
  return Api::shared().divide(x, y);
}

inline Tensor& divide_(Tensor& x, const Tensor& y) {
  return Api::shared().divide_(x, y);
}

inline Tensor scale(
    const Tensor& x, opdock::ScalarArg scale, opdock::ScalarArg bias, bool bias_after_scale) {
  return Api::shared().scale(x, scale, bias, bias_after_scale);
}

inline Tensor& scale_(
    Tensor& x, opdock::ScalarArg scale, opdock::ScalarArg bias, bool bias_after_scale) {
  return Api::shared().scale_(x, scale, bias, bias_after_scale);
}

inline Tensor conj(const Tensor& x) {
  return Api::shared().conj(x);
}

inline Tensor attention(
    const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& mask,
    bool is_causal, double scale) {
  return Api::shared().attention(q, k, v, mask, is_causal, scale);
}

inline Tensor cast(const Tensor& x, opdock::DType dtype) {
  return Api::shared().cast(x, dtype);
}

inline Tensor greater_than(const Tensor& x, const Tensor& y) {
  return Api::shared().greater_than(x, y);
}

inline Tensor less_than(const Tensor& x, const Tensor& y) {
  return Api::shared().less_than(x, y);
}

inline Tensor& greater_than_(Tensor& x, const Tensor& y) {
  return Api::shared().greater_than_(x, y);
}

inline Tensor& less_than_(Tensor& x, const Tensor& y) {
  return Api::shared().less_than_(x, y);
}

inline Tensor embedding(const Tensor& x, const Tensor& weight, int64_t padding_idx, bool sparse) {
  return Api::shared().embedding(x, weight, padding_idx, sparse);
}

inline Tensor full(
    opdock::IntArrayArg shape, opdock::ScalarArg value, opdock::DType dtype, opdock::Device place) {
  return Api::shared().full(shape, value, dtype, place);
}

inline Tensor layer_norm(
    const Tensor& x, const std::optional<Tensor>& scale, const std::optional<Tensor>& bias,
    double epsilon, int begin_norm_axis) {
  return Api::shared().layer_norm(x, scale, bias, epsilon, begin_norm_axis);
}

inline std::tuple<Tensor, Tensor, Tensor> layer_norm_intermediate(
    const Tensor& x, const std::optional<Tensor>& scale, const std::optional<Tensor>& bias,
    double epsilon, int begin_norm_axis) {
  return Api::shared().layer_norm_intermediate(x, scale, bias, epsilon, begin_norm_axis);
}

inline Tensor nonzero(const Tensor& condition) {
  return Api::shared().nonzero(condition);
}

inline Tensor sum(const Tensor& x, opdock::IntArrayArg axis, opdock::DType dtype, bool keepdim) {
  return Api::shared().sum(x, axis, dtype, keepdim);
}

inline Tensor mean(const Tensor& x, opdock::IntArrayArg axis, bool keepdim) {
  return Api::shared().mean(x, axis, keepdim);
}

inline Tensor max(const Tensor& x, opdock::IntArrayArg axis, bool keepdim) {
  return Api::shared().max(x, axis, keepdim);
}

inline Tensor reshape(const Tensor& x, opdock::IntArrayArg shape) {
  return Api::shared().reshape(x, shape);
}

inline Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight, double epsilon) {
  return Api::shared().rms_norm(x, weight, epsilon);
}

inline Tensor sequence_pool(
    const Tensor& x, bool is_test, std::string_view pooltype, double pad_value) {
  return Api::shared().sequence_pool(x, is_test, pooltype, pad_value);
}

inline std::tuple<Tensor, Tensor> sequence_pool_intermediate(
    const Tensor& x, bool is_test, std::string_view pooltype, double pad_value) {
  return Api::shared().sequence_pool_intermediate(x, is_test, pooltype, pad_value);
}

inline std::tuple<Tensor&, std::optional<Tensor>&> sgd_(
    Tensor& param, const Tensor& learning_rate, const Tensor& grad,
    std::optional<Tensor>& master_param, bool multi_precision) {
  return Api::shared().sgd_(param, learning_rate, grad, master_param, multi_precision);
}

inline Tensor softmax(const Tensor& x, int axis) {
  return Api::shared().softmax(x, axis);
}

inline Tensor& softmax_(Tensor& x, int axis) {
  return Api::shared().softmax_(x, axis);
}

inline std::vector<Tensor> split(
    const Tensor& x, opdock::IntArrayArg sections, opdock::ScalarArg axis) {
  return Api::shared().split(x, sections, axis);
}

inline std::vector<Tensor> split_with_num(const Tensor& x, int num, opdock::ScalarArg axis) {
  return Api::shared().split_with_num(x, num, axis);
}

inline Tensor concat(opdock::Span<const Tensor> x, opdock::ScalarArg axis) {
  return Api::shared().concat(x, axis);
}

inline Tensor tile(const Tensor& x, opdock::IntArrayArg repeat_times) {
  return Api::shared().tile(x, repeat_times);
}

inline Tensor transpose(const Tensor& x, opdock::Span<const int64_t> perm) {
  return Api::shared().transpose(x, perm);
}

inline Tensor einsum(opdock::Span<const Tensor> x, std::string_view equation) {
  return Api::shared().einsum(x, equation);
}

inline std::tuple<Tensor, Tensor> einsum_intermediate(
    opdock::Span<const Tensor> x, std::string_view equation) {
  return Api::shared().einsum_intermediate(x, equation);
}

inline Tensor einsum_path(opdock::Span<const Tensor> x, std::string_view equation) {
  return Api::shared().einsum_path(x, equation);
}

inline Tensor matmul(const Tensor& x, const Tensor& y, bool transpose_x, bool transpose_y) {
  return Api::shared().matmul(x, y, transpose_x, transpose_y);
}

inline Tensor fused_linear(
    const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
    std::string_view activation, bool transpose_weight) {
  return Api::shared().fused_linear(x, weight, bias, activation, transpose_weight);
}

}  // namespace opdock::ops
