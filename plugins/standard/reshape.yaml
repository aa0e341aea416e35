- op: reshape
  doc: A view of x in another shape, where 0 keeps the size of that axis and -1 takes what is left.
  args: (Tensor x, IntArray shape)
  output: Tensor(out)
  rule: {func: reshape_rule}
  linear: x
  infer_meta: {func: reshape_infer}
  shard: {func: reshape_shard, param: []}
  accepts_unknown: shape
  view: (x -> out)
  backward: reshape_grad
  example:
    - x=float32[2, 3, 4], shape={0, -1}
    - x=float32[6, 4], shape={2, 3, 2, 2}

- backward_op: reshape_grad
  doc: The gradient of reshape, which is a view of out_grad in the shape of x.
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  rule: {func: reshape_grad_rule}
  linear: out_grad
  infer_meta: {func: reshape_grad_infer}
  view: (out_grad -> x_grad)
  no_need_buffer: x
  backward: reshape_double_grad

- backward_op: reshape_double_grad
  doc: The gradient of reshape_grad.
  forward: reshape_grad(Tensor x, Tensor grad_out) -> Tensor(grad_x)
  args: (Tensor grad_out, Tensor grad_x_grad)
  output: Tensor(grad_out_grad)
  invoke: reshape_grad(grad_out, grad_x_grad)
  no_need_buffer: grad_out
