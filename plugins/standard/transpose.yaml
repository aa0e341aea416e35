- op: transpose
  doc: A copy of x whose axis i is axis perm[i] of x.
  args: (Tensor x, int[] perm)
  output: Tensor(out)
  rule: {func: transpose_rule}
  linear: x
  kernel: {func: transpose}
  backward: transpose_grad
  example:
    - x=float32[2, 3, 4], perm={2, 0, 1}
    - x=float32[3, 5], perm={1, 0}

- backward_op: transpose_grad
  doc: The gradient of transpose.
  args: (Tensor out_grad, int[] perm)
  output: Tensor(x_grad)
  rule: {func: transpose_grad_rule}
  linear: out_grad
  kernel: {func: transpose_grad}
  backward: transpose_double_grad

- backward_op: transpose_double_grad
  doc: The gradient of transpose_grad.
  forward: transpose_grad(Tensor grad_out, int[] perm) -> Tensor(grad_x)
  args: (Tensor grad_x_grad, int[] perm)
  output: Tensor(grad_out_grad)
  invoke: transpose(grad_x_grad, perm)
