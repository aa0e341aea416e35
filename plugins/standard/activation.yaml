- op: relu
  doc: max(x, 0).
  args: (Tensor x)
  output: Tensor(out)
  rule: "... -> ..."
  elementwise: true
  kernel: {func: relu}
  inplace: (x -> out)
  backward: relu_grad
  example: x=float32[2, 3, 4]

- backward_op: relu_grad
  doc: The gradient of relu, which is 0 at 0.
  args: (Tensor out, Tensor out_grad)
  output: Tensor(x_grad)
  elementwise: true
  kernel: {func: relu_grad}
  zero_gradient: out
  backward: relu_double_grad

- backward_op: relu_double_grad
  doc: The gradient of relu_grad.
  forward: relu_grad(Tensor out, Tensor grad_out) -> Tensor(grad_x)
  args: (Tensor out, Tensor grad_x_grad)
  output: Tensor(grad_out_grad)
  invoke: relu_grad(out, grad_x_grad)

- op: gelu
  doc: x times the normal distribution function at x, or that function's approximation by tanh.
  args: (Tensor x, bool approximate = false)
  output: Tensor(out)
  rule: "... -> ..."
  elementwise: true
  kernel: {func: gelu}
  backward: gelu_grad
  example:
    - x=float32[2, 3, 4]
    - x=float32[5], approximate=true

- backward_op: gelu_grad
  doc: The gradient of gelu.
  args: (Tensor x, Tensor out_grad, bool approximate = false)
  output: Tensor(x_grad)
  elementwise: true
  kernel: {func: gelu_grad}

- op: silu
  doc: x * sigmoid(x).
  args: (Tensor x)
  output: Tensor(out)
  rule: "... -> ..."
  elementwise: true
  kernel: {func: silu}
  backward: silu_grad
  example: x=float32[2, 3, 4]

- backward_op: silu_grad
  doc: The gradient of silu.
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  elementwise: true
  kernel: {func: silu_grad}
