- op: softmax
  doc: exp(x) divided by its sum along an axis.
  args: (Tensor x, int axis)
  output: Tensor(out)
  rule: {func: softmax_rule}
  autocast: {cuda: float32}
  kernel: {func: softmax}
  inplace: (x -> out)
  backward: softmax_grad
  example:
    - x=float32[2, 3], axis=-1
    - x=float32[2, 3, 4], axis=1
    - x=float32[5], axis=0
    - x=float32[], axis=0
    - x=float32[6, 3, 2, 4] lod {0, 2, 2, 6}, axis=2
    - x=float32[2, 1, 2, 1, 3, 1, 2, 1, 2], axis=4

- backward_op: softmax_grad
  doc: The gradient of softmax.
  args: (Tensor out, Tensor out_grad, int axis)
  output: Tensor(x_grad)
  rule: {func: softmax_grad_rule, param: [out, axis]}
  kernel: {func: softmax_grad}
