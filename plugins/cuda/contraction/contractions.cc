// einsum, matmul and fused_linear, and their gradients.
#include <cstdlib>
#include <optional>
#include <string_view>
#include <vector>

#include "common/einsum/composites.h"
#include "common/einsum/kernels.h"
#include "cuda/contraction/step_parts.h"
#include "cuda/contraction/steps.h"
#include "cuda/copy.h"
#include "cuda/kernels.h"
#include "cuda/range.h"

namespace opdock::cuda {
namespace {

using einsum::Activation;
using einsum::Plan;
using einsum::Program;
using einsum::Storage;
using einsum::values_of;

// What a thread keeps between calls. The programs go first, since they use the handles.
struct Products {
  CublasLt blas;
  einsum::ProgramCache programs;
  std::vector<int64_t> words;
};

bool allows_tf32(DType dtype) {
  if (dtype != dtype_of<float>() && dtype != dtype_of<Complex64>()) return false;
  const char* const setting = std::getenv("OPDOCK_CUDA_TF32");
  const std::string_view value = setting != nullptr ? setting : "";
  require(value.empty() || value == "0" || value == "1", "OPDOCK_CUDA_TF32 is \"", value,
          "\", but must be 0 or 1");
  return value == "1";
}

int alignment_in(const Value& value) {
  if (value.type != OPDOCK_VALUE_TENSOR) return Alignments().a;
  return alignment_of(value.as.tensor->data, value.as.tensor->dtype);
}

void clear(const opdock::Context& ctx, void* memory, size_t bytes) {
  if (bytes > 0) check(cudaMemsetAsync(memory, 0, bytes, stream_of(ctx)), "clearing");
}

// An einsum, or with a `result_gradient` its gradient. It has all that a program depends on.
struct Request {
  std::string_view equation;
  Span<const Value> operands;
  Span<const Value> outputs;  // the result, or a tensor or nothing for each operand
  Value result_gradient;
  Bias bias;

  bool is_gradient() const { return result_gradient.type == OPDOCK_VALUE_TENSOR; }
  DType dtype() const { return operands[0].as.tensor->dtype; }

  int alignment_of_buffer(const Plan& plan, int id) const {
    if (id < 0) return alignment_in({});
    const auto [storage, position, elements] = plan.buffers[id];
    if (storage == Storage::output) return alignment_in(outputs[position]);
    if (storage != Storage::input) return alignment_in({});
    return alignment_in(std::cmp_less(position, operands.size()) ? operands[position]
                                                                 : result_gradient);
  }

  Program compile(const Context& ctx, CublasLt& blas, bool is_tf32) const {
    const Target target{blas, ctx.device().index, ctx.attribute(cudaDevAttrMultiProcessorCount),
                        dtype(), is_tf32};
    const auto make_kernel = [&](const Plan& plan, const einsum::Step& step) {
      const Alignments alignments{alignment_of_buffer(plan, step.a),
                                  alignment_of_buffer(plan, step.b),
                                  alignment_of_buffer(plan, step.c)};
      return make_step(step.contraction, target, alignments,
                       &step == &plan.steps.back() ? bias : Bias());
    };
    return {is_gradient()
                ? plan_gradient(einsum::bind(equation, operands, result_gradient, outputs), false)
                : plan_forward(einsum::bind(equation, operands), false),
            dtype(), make_kernel};
  }

  const Program& program(const Context& ctx) const {
    auto& [blas, programs, words] = ctx.exclusive_state<Products>();
    const bool is_tf32 = allows_tf32(dtype());
    words = {std::ssize(operands), std::ssize(outputs),
             ctx.device().index,   dtype().code,
             dtype().bits,         is_tf32,
             bias.data != nullptr, alignment_in(result_gradient)};
    for (const Span<const Value>& tensors : {operands, outputs}) {
      for (const Value& tensor : tensors) words.push_back(alignment_in(tensor));
    }
    programs.start_key(equation, words);
    programs.add_to_key(operands);
    programs.add_to_key({&result_gradient, 1});
    programs.add_to_key(outputs);
    const Program* const known = programs.find();
    return known != nullptr ? *known : programs.insert(compile(ctx, blas, is_tf32));
  }

  // Returns whether the bias has been added.
  bool run(const Context& ctx) const {
    // It throws if the GPU could not be made the current one.
    static_cast<void>(ctx.stream());
    const opdock::Context plain(ctx.raw());
    const Program& chosen = program(ctx);
    const Plan& plan = chosen.plan();
    for (const int output : plan.cleared) {
      const TensorView tensor(outputs[output].as.tensor);
      clear(plain, tensor.raw()->data, einsum::stored_elements(tensor) * dtype().size());
    }
    const bool adds_bias = bias.data != nullptr && !plan.steps.empty() &&
                           set_bias(chosen.kernel(plan.steps.size() - 1), bias.data);
    chosen.run(plain, operands, result_gradient, outputs, nullptr);
    return adds_bias;
  }
};

void evaluate_linear(const Context& ctx, Span<const Value> factors, const Value& bias,
                     Activation activation, bool transpose_weight, const TensorView& out) {
  const opdock::Context plain(ctx.raw());
  const OpdockTensor raw_sum = activation == Activation::none
                                   ? out.description()
                                   : einsum::scratch_like(plain, out, out.dtype());
  const TensorView sum(&raw_sum);
  const Value output = sum;
  Request request{einsum::linear_equation(transpose_weight), factors, {&output, 1}};
  const bool has_bias = bias.type == OPDOCK_VALUE_TENSOR;
  if (has_bias && alignment_in(bias) == Alignments().a) {
    request.bias = {bias.as.tensor->data, out.dim(-1)};
  }
  if (!request.run(ctx) && has_bias) ctx.call("add", {sum, bias}, sum);
  if (activation != Activation::none) activate(plain, activation, sum, out);
}

template <class T>
struct Kernels {
  using Input = StridedIn<T>;
  using Gradient = std::optional<SummedOut<T>>;

  // The gradient could learn which plan wrote a cache only by waiting for the GPU. So the cache is
  // empty, and the gradient computes the intermediate results again.
  static void einsum(Context& ctx, List<Input> x, std::string_view equation, Out<T> out,
                     einsum::CacheOut inner_cache) {
    const Range range("einsum");
    if (inner_cache) ctx.allocate(*inner_cache, {0});
    Request{equation, values_of(x), {out}}.run(ctx);
  }

  static void einsum_grad(Context& ctx, List<Input> x, einsum::CacheIn /*inner_cache*/,
                          Input out_grad, std::string_view equation, List<Gradient> x_grad) {
    const Range range("einsum_grad");
    Request{equation, values_of(x), values_of(x_grad), out_grad}.run(ctx);
  }

  static void einsum_path(Context& ctx, List<Input> x, std::string_view equation,
                          Pending<Out<uint8_t>> out) {
    const std::string json = Request{equation, values_of(x), {Value()}}.program(ctx).describe();
    write_bytes(ctx.stream(), ctx.allocate(out, {std::ssize(json)}).data(), json.data(),
                json.size());
  }

  static void matmul(Context& ctx, Input x, Input y, bool transpose_x, bool transpose_y,
                     Out<T> out) {
    const Range range("matmul");
    const auto equation = einsum::matmul_equation(x.rank(), y.rank(), transpose_x, transpose_y);
    Request{equation, {x, y}, {out}}.run(ctx);
  }

  static void matmul_grad(Context& ctx, Input x, Input y, Input out_grad, bool transpose_x,
                          bool transpose_y, Gradient x_grad, Gradient y_grad) {
    const Range range("matmul_grad");
    const auto equation = einsum::matmul_equation(x.rank(), y.rank(), transpose_x, transpose_y);
    Request{equation, {x, y}, {x_grad, y_grad}, out_grad}.run(ctx);
  }

  static void fused_linear(Context& ctx, Input x, Input weight, std::optional<In<T>> bias,
                           std::string_view activation, bool transpose_weight, Out<T> out) {
    const Range range("fused_linear");
    evaluate_linear(ctx, {x, weight}, bias, einsum::activation_named(activation), transpose_weight,
                    out);
  }
};

}  // namespace

void add_contraction_kernels(PluginBuilder& plugin) {
  (FloatTypes{} + ComplexTypes{}).for_each([&]<class T>(T /*type*/) {
    plugin.extend("einsum").kernel(Kernels<T>::einsum);
    plugin.extend("einsum_grad").kernel(Kernels<T>::einsum_grad);
    plugin.extend("einsum_path").kernel(Kernels<T>::einsum_path);
    plugin.extend("matmul").kernel(Kernels<T>::matmul);
    plugin.extend("matmul_grad").kernel(Kernels<T>::matmul_grad);
    if constexpr (!is_complex<T>) plugin.extend("fused_linear").kernel(Kernels<T>::fused_linear);
  });
  using DoubleGrads = einsum::DoubleGrads<Context, clear>;
  plugin.extend("einsum_double_grad").kernel(DoubleGrads::einsum);
  plugin.extend("matmul_double_grad").kernel(DoubleGrads::matmul);
  plugin.extend("fused_linear_grad").kernel(einsum::fused_linear_grad<Context>);
}

}  // namespace opdock::cuda
