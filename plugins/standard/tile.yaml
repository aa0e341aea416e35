- op: tile
  doc: Repeats x along each axis. The shorter of its shape and repeat_times gets leading ones.
  args: (Tensor x, IntArray repeat_times = {})
  output: Tensor(out)
  rule: {func: tile_rule}
  linear: x
  accepts_unknown: repeat_times
  kernel: {func: tile}
  backward: tile_grad

- backward_op: tile_grad
  doc: The gradient of tile.
  args: (Tensor x, Tensor out_grad, IntArray repeat_times = {})
  output: Tensor(x_grad)
  kernel: {func: tile_grad, param: [out_grad, repeat_times]}
  no_need_buffer: x
  backward: tile_double_grad

- backward_op: tile_double_grad
  doc: The gradient of tile_grad.
  forward: tile_grad(Tensor x, Tensor grad_out, IntArray repeat_times) -> Tensor(grad_x)
  args: (Tensor grad_x_grad, IntArray repeat_times = {})
  output: Tensor(grad_out_grad)
  invoke: tile(grad_x_grad, repeat_times)
