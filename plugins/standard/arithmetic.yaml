- op: add
  doc: x + y, with broadcasting and promotion.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  rule: "..., ... -> ..."
  linear: x, y
  elementwise: true
  kernel:
    func: add
    data_type: x, y
  data_transform:
    support_trans_dtype: x, y
  inplace: (x -> out)
  backward: add_grad
  example: x=float32[2, 3], y=float32[3]

- backward_op: add_grad
  doc: The gradient of add.
  args: (Tensor x, Tensor y, Tensor out_grad)
  output: Tensor(x_grad), Tensor(y_grad)
  elementwise: true
  kernel: {func: add_grad, param: [out_grad]}
  no_need_buffer: x, y
  backward: add_double_grad

- backward_op: add_double_grad
  doc: The gradient of add_grad.
  forward: add_grad(Tensor x, Tensor y, Tensor grad_out) -> Tensor(grad_x), Tensor(grad_y)
  args: (Tensor grad_x_grad, Tensor grad_y_grad)
  output: Tensor(grad_out_grad)
  invoke: add(grad_x_grad, grad_y_grad)

- op: subtract
  doc: x - y, with broadcasting and promotion.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  rule: "..., ... -> ..."
  linear: x, y
  elementwise: true
  kernel:
    func: subtract
    data_type: x, y
  data_transform:
    support_trans_dtype: x, y
  inplace: (x -> out)
  backward: subtract_grad
  example:
    - x=float32[2, 3], y=float32[3]
    - x=float32[2, 1], y=float32[3]

- backward_op: subtract_grad
  doc: The gradient of subtract.
  args: (Tensor x, Tensor y, Tensor out_grad)
  output: Tensor(x_grad), Tensor(y_grad)
  elementwise: true
  kernel: {func: subtract_grad, param: [out_grad]}
  no_need_buffer: x, y
  backward: subtract_double_grad

- backward_op: subtract_double_grad
  doc: The gradient of subtract_grad.
  forward: subtract_grad(Tensor x, Tensor y, Tensor grad_out) -> Tensor(grad_x), Tensor(grad_y)
  args: (Tensor grad_x_grad, Tensor grad_y_grad)
  output: Tensor(grad_out_grad)
  invoke: subtract(grad_x_grad, grad_y_grad)

- op: multiply
  doc: x * y, with broadcasting and promotion.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  rule: "..., ... -> ..."
  linear: x; y
  elementwise: true
  kernel:
    func: multiply
    data_type: x, y
  data_transform:
    support_trans_dtype: x, y
  inplace: (x -> out)
  backward: multiply_grad
  example: x=float32[2, 3], y=float32[3]

- backward_op: multiply_grad
  doc: The gradient of multiply.
  args: (Tensor x, Tensor y, Tensor out_grad)
  output: Tensor(x_grad), Tensor(y_grad)
  elementwise: true
  kernel: {func: multiply_grad}
  backward: multiply_double_grad

- backward_op: multiply_double_grad
  doc: The gradient of multiply_grad.
  forward: multiply_grad(Tensor x, Tensor y, Tensor grad_out) -> Tensor(grad_x), Tensor(grad_y)
  args: (Tensor x, Tensor y, Tensor grad_out, Tensor grad_x_grad, Tensor grad_y_grad)
  output: Tensor(x_grad), Tensor(y_grad), Tensor(grad_out_grad)
  kernel: {func: multiply_double_grad}

- op: divide
  doc: x / y, with broadcasting and promotion. Integers round toward zero, and y must not be 0.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  rule: "..., ... -> ..."
  linear: x
  elementwise: true
  kernel:
    func: divide
    data_type: x, y
  data_transform:
    support_trans_dtype: x, y
  inplace: (x -> out)
  backward: divide_grad
  example: x=float32[2, 3], y=float32[3]

- backward_op: divide_grad
  doc: The gradient of divide.
  args: (Tensor x, Tensor y, Tensor out, Tensor out_grad)
  output: Tensor(x_grad), Tensor(y_grad)
  elementwise: true
  # Other plugins' kernels may read out, so it is not a no_need_buffer.
  kernel: {func: divide_grad, param: [x, y, out_grad]}

- op: scale
  doc: scale * x + bias, or scale * (x + bias), in the dtype of x.
  args: (Tensor x, Scalar scale = 1.0, Scalar bias = 0.0, bool bias_after_scale = true)
  output: Tensor(out)
  rule: "... -> ..."
  linear: x if bias == 0
  elementwise: true
  kernel: {func: scale}
  inplace: (x -> out)
  backward: scale_grad
  example:
    - x=float32[2, 3], scale=2, bias=3, bias_after_scale=false
    - x=float32[3], scale=2.5, bias=1

- backward_op: scale_grad
  doc: The gradient of scale.
  args: (Tensor out_grad, Scalar scale = 1.0)
  output: Tensor(x_grad)
  rule: "... -> ..."
  linear: out_grad
  elementwise: true
  kernel: {func: scale_grad}
  backward: scale_double_grad

- backward_op: scale_double_grad
  doc: The gradient of scale_grad.
  forward: scale_grad(Tensor grad_out, Scalar scale) -> Tensor(grad_x)
  args: (Tensor grad_x_grad, Scalar scale = 1.0)
  output: Tensor(grad_out_grad)
  invoke: scale(grad_x_grad, scale, 0.0, true)

- op: conj
  doc: The complex conjugate of x, or a copy if x is real.
  args: (Tensor x)
  output: Tensor(out)
  rule: "... -> ..."
  linear: x
  elementwise: true
  kernel: {func: conj}
  backward: conj_grad
  example: x=complex64[2, 3]

- backward_op: conj_grad
  doc: The gradient of conj.
  args: (Tensor out_grad)
  output: Tensor(x_grad)
  invoke: conj(out_grad)
  backward: conj_double_grad

- backward_op: conj_double_grad
  doc: The gradient of conj_grad.
  forward: conj_grad(Tensor grad_out) -> Tensor(grad_x)
  args: (Tensor grad_x_grad)
  output: Tensor(grad_out_grad)
  invoke: conj(grad_x_grad)
