- op: sum
  doc: The sum over some axes, or all if none is given. Without a dtype, integers add up in 64 bits.
  args: (Tensor x, IntArray axis = {}, DataType dtype = DataType::UNDEFINED, bool keepdim = false)
  output: Tensor(out)
  rule: {func: sum_rule}
  linear: x
  accepts_unknown: axis
  infer_meta: {func: sum_infer, param: [x, dtype]}
  autocast: {cuda: float32}
  kernel: {func: sum, param: [x, axis], data_type: dtype > x}
  data_transform:
    support_trans_dtype: x
  backward: sum_grad
  example:
    - x=float32[2, 3], axis={1}
    - x=float32[2, 3, 4], axis={0, -1}, keepdim=true
    - x=float32[5]
    - x=float32[], axis={0}
    - x=float32[6, 3, 2, 4] lod {0, 2, 2, 6}, axis={1, 2}
    - x=float32[2, 1, 2, 1, 3, 1, 2, 1, 2], axis={2, 8}

- backward_op: sum_grad
  doc: The gradient of sum.
  args: (Tensor x, Tensor out_grad, IntArray axis = {}, bool keepdim = false,
    DataType dtype = DataType::UNDEFINED)
  output: Tensor(x_grad)
  kernel: {func: sum_grad, param: [out_grad, axis]}
  no_need_buffer: x
  backward: sum_double_grad

- backward_op: sum_double_grad
  doc: The gradient of sum_grad.
  forward: sum_grad(Tensor x, Tensor grad_out, IntArray axis, bool keepdim, DataType dtype)
    -> Tensor(grad_x)
  args: (Tensor grad_x_grad, IntArray axis = {}, bool keepdim = false,
    DataType dtype = DataType::UNDEFINED)
  output: Tensor(grad_out_grad)
  invoke: sum(grad_x_grad, axis, dtype, keepdim)

- op: mean
  doc: The mean over some axes, or all if none is given.
  args: (Tensor x, IntArray axis = {}, bool keepdim = false)
  output: Tensor(out)
  rule: {func: mean_rule}
  linear: x
  accepts_unknown: axis
  kernel: {func: mean, param: [x, axis]}
  backward: mean_grad
  example:
    - x=float32[2, 3], axis={0}
    - x=float32[2, 3, 4], axis={0, -1}, keepdim=true
    - x=float32[5]
    - x=float32[], axis={0}
    - x=float32[6, 3, 2, 4] lod {0, 2, 2, 6}, axis={1, 2}
    - x=float32[2, 1, 2, 1, 3, 1, 2, 1, 2], axis={2, 8}

- backward_op: mean_grad
  doc: The gradient of mean.
  args: (Tensor x, Tensor out_grad, IntArray axis = {}, bool keepdim = false)
  output: Tensor(x_grad)
  kernel: {func: mean_grad, param: [out_grad, axis]}
  no_need_buffer: x
  backward: mean_double_grad

- backward_op: mean_double_grad
  doc: The gradient of mean_grad.
  forward: mean_grad(Tensor x, Tensor grad_out, IntArray axis, bool keepdim) -> Tensor(grad_x)
  args: (Tensor grad_x_grad, IntArray axis = {}, bool keepdim = false)
  output: Tensor(grad_out_grad)
  rule: {func: mean_rule}
  linear: grad_x_grad
  accepts_unknown: axis
  kernel: {func: mean_double_grad}

- op: max
  doc: The maximum over some axes, or all if none is given. That of nothing is the lowest value.
  args: (Tensor x, IntArray axis = {}, bool keepdim = false)
  output: Tensor(out)
  rule: {func: max_rule}
  accepts_unknown: axis
  kernel: {func: max, param: [x, axis]}
  backward: max_grad
  example:
    - x=float32[2, 3], axis={1}
    - x=float32[2, 3, 4], axis={0, -1}, keepdim=true
    - x=float32[5]
    - x=float32[], axis={0}
    - x=float32[6, 3, 2, 4] lod {0, 2, 2, 6}, axis={1, 2}
    - x=float32[2, 1, 2, 1, 3, 1, 2, 1, 2], axis={2, 8}

- backward_op: max_grad
  doc: The gradient of max, which equal maxima share evenly.
  args: (Tensor x, Tensor out, Tensor out_grad, IntArray axis = {}, bool keepdim = false)
  output: Tensor(x_grad)
  rule: {func: max_grad_rule, param: [x, axis, keepdim]}
  kernel: {func: max_grad, param: [x, out, out_grad, axis]}
