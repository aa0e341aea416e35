- op: softmax
  doc: exp(x) divided by its sum along an axis.
  args: (Tensor x, int axis)
  output: Tensor(out)
  rule: {func: softmax_rule}
  kernel: {func: softmax}
  inplace: (x -> out)
  backward: softmax_grad

- backward_op: softmax_grad
  doc: The gradient of softmax.
  args: (Tensor out, Tensor out_grad, int axis)
  output: Tensor(x_grad)
  rule: {func: softmax_grad_rule, param: [out, axis]}
  kernel: {func: softmax_grad}
