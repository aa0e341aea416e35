// The second derivatives of einsum and matmul, as calls of those ops and of their gradients.
//
// A product is linear in each operand. So if u is the gradient that arrives for one operand's
// gradient, putting u in that operand's place gives a product whose value adds to the gradient of
// grad_out, and whose own gradients add to those of the other operands.
#include <cstring>
#include <functional>
#include <vector>

#include "common/einsum/kernels.h"
#include "standard/contraction/reference.h"
#include "standard_ops.h"

namespace standard_ops {
namespace {

using opdock::Context;
using opdock::List;
using opdock::Meta;
using opdock::MetaOut;
using opdock::Span;
using opdock::TensorView;
using opdock::Value;
using opdock::einsum::values_of;
using Input = opdock::StridedIn<void>;
using Output = std::optional<opdock::Out<void>>;

// An output that starts at zero and has terms added to it. It may be one that is not wanted.
class Total {
 public:
  Total(const Context& ctx, const Value& output) : ctx_(ctx), output_(output) {
    if (!is_wanted()) return;
    const TensorView tensor(output.as.tensor);
    term_ = scratch_like(ctx, tensor, tensor.dtype());
    if (tensor.numel() > 0) {
      std::memset(tensor.raw()->data, 0, tensor.numel() * tensor.dtype().size());
    }
  }

  bool is_wanted() const { return output_.type == OPDOCK_VALUE_TENSOR; }
  // Where to write the next term.
  Value term() const { return is_wanted() ? Value(TensorView(&term_)) : Value::skip(); }
  void add_term() const {
    if (is_wanted()) ctx_.call("add", {output_, term()}, TensorView(output_.as.tensor));
  }

 private:
  const Context& ctx_;
  Value output_;
  OpdockTensor term_{};
};

struct Product {
  std::function<void(Span<const Value> operands, Value result)> value;
  std::function<void(Span<const Value> operands, Span<Value> gradients)> gradients;
};

void differentiate_twice(const Context& ctx, const Product& product, Span<const Value> x,
                         Span<const Value> grad_x_grad, Span<const Value> x_grad,
                         const Value& grad_out_grad) {
  const Total of_grad_out(ctx, grad_out_grad);
  std::vector<Total> of_x;
  for (const Value& gradient : x_grad) of_x.emplace_back(ctx, gradient);

  for (size_t i = 0; i < x.size(); ++i) {
    if (grad_x_grad[i].type != OPDOCK_VALUE_TENSOR) continue;
    std::vector<Value> operands(x.begin(), x.end());
    operands[i] = grad_x_grad[i];
    if (of_grad_out.is_wanted()) product.value(operands, of_grad_out.term());
    of_grad_out.add_term();

    std::vector<Value> terms(x.size());
    for (size_t j = 0; j < x.size(); ++j) terms[j] = j == i ? Value::skip() : of_x[j].term();
    product.gradients(operands, terms);
    for (size_t j = 0; j < x.size(); ++j) {
      if (j != i) of_x[j].add_term();
    }
  }
}

void einsum_double_grad(Context& ctx, List<Input> x, Input grad_out, List<Input> grad_x_grad,
                        std::string_view equation, List<Output> x_grad, Output grad_out_grad) {
  const Product product{
      [&](Span<const Value> operands, Value result) {
        Value outputs[] = {result, Value::skip()};
        ctx.call("einsum", {Value::list(operands), equation}, Span<Value>(outputs, 2));
      },
      [&](Span<const Value> operands, Span<Value> gradients) {
        Value list = Value::list(gradients);
        ctx.call("einsum_grad", {Value::list(operands), Value(), grad_out, equation},
                 Span<Value>(&list, 1));
      }};
  differentiate_twice(ctx, product, values_of(x), values_of(grad_x_grad), values_of(x_grad),
                      grad_out_grad);
}

void matmul_double_grad(Context& ctx, Input x, Input y, Input grad_out,
                        std::optional<Input> grad_x_grad, std::optional<Input> grad_y_grad,
                        bool transpose_x, bool transpose_y, Output x_grad, Output y_grad,
                        Output grad_out_grad) {
  const Product product{[&](Span<const Value> operands, Value result) {
                          ctx.call("matmul", {operands[0], operands[1], transpose_x, transpose_y},
                                   TensorView(result.as.tensor));
                        },
                        [&](Span<const Value> operands, Span<Value> gradients) {
                          ctx.call("matmul_grad",
                                   {operands[0], operands[1], grad_out, transpose_x, transpose_y},
                                   gradients);
                        }};
  differentiate_twice(ctx, product, {x, y}, {grad_x_grad, grad_y_grad}, {x_grad, y_grad},
                      grad_out_grad);
}

void make_like(const MetaOut& gradient, const Meta& primal) {
  gradient.set_shape_of(primal);
  gradient.set_dtype(primal.dtype());
}

void require_same_shape(const Meta& primal, const std::optional<Meta>& gradient) {
  if (!gradient || !gradient->has_rank() || !primal.has_rank()) return;
  bool is_same = gradient->rank() == primal.rank();
  for (int axis = 0; is_same && axis < primal.rank(); ++axis) {
    is_same = may_equal(gradient->dim(axis), primal.dim(axis));
  }
  opdock::require(is_same, "an operand has shape ", primal, ", but its gradient's gradient has ",
                  *gradient);
}

}  // namespace

void einsum_double_grad_infer(opdock::InferContext& /*ctx*/, List<Meta> x, Meta grad_out,
                              List<Meta> grad_x_grad, List<MetaOut> x_grad, MetaOut grad_out_grad) {
  opdock::require(grad_x_grad.size() == x.size(), "x has ", x.size(),
                  " tensors, but grad_x_grad has ", grad_x_grad.size());
  for (size_t i = 0; i < x.size(); ++i) {
    require_same_shape(x[i], grad_x_grad[i]);
    make_like(x_grad[i], x[i]);
  }
  make_like(grad_out_grad, grad_out);
}

void matmul_double_grad_infer(opdock::InferContext& /*ctx*/, Meta x, Meta y, Meta grad_out,
                              std::optional<Meta> grad_x_grad, std::optional<Meta> grad_y_grad,
                              MetaOut x_grad, MetaOut y_grad, MetaOut grad_out_grad) {
  require_same_shape(x, grad_x_grad);
  require_same_shape(y, grad_y_grad);
  make_like(x_grad, x);
  make_like(y_grad, y);
  make_like(grad_out_grad, grad_out);
}

void einsum_double_grad_kernels(opdock::KernelSet& kernels) { kernels.add(einsum_double_grad); }
void matmul_double_grad_kernels(opdock::KernelSet& kernels) { kernels.add(matmul_double_grad); }

}  // namespace standard_ops
