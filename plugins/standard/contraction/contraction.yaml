- op: einsum
  doc: >-
    Multiplies the operands and sums over the labels that the output lacks, as in "ij,jk->ik".
    With three or more operands, inner_cache keeps the intermediate results for the gradient.
  args: (Tensor[] x, str equation)
  output: Tensor(out), Tensor(inner_cache)
  rule: {func: einsum_rule}
  linear: each x
  infer_meta: {func: einsum_infer, param: [x]}
  autocast: lower
  kernel:
    func: einsum
    data_type: x
  data_transform:
    support_trans_dtype: x
  out_dtype: "inner_cache: uint8"
  optional: inner_cache
  intermediate: inner_cache
  backward: einsum_grad
  example:
    - x={float32[2, 3, 4], float32[2, 4, 5]}, equation="bij,bjk->bik"
    - x={float32[2, 3], float32[3, 4], float32[5, 4]}, equation="ij,jk,lk->li"
    - x={float32[3, 3, 2]}, equation="iij->i"
    - x={float32[2, 1, 4], float32[3, 4]}, equation="...i,...i"

- backward_op: einsum_grad
  doc: The gradient of einsum. Without inner_cache it computes the intermediate results again.
  args: (Tensor[] x, Tensor inner_cache, Tensor out_grad, str equation)
  output: Tensor[](x_grad){x.size()}
  kernel: {func: einsum_grad}
  optional: inner_cache
  backward: einsum_double_grad

- backward_op: einsum_double_grad
  doc: The gradient of einsum_grad.
  forward: einsum_grad(Tensor[] x, Tensor inner_cache, Tensor grad_out, str equation) -> Tensor[](grad_x)
  args: (Tensor[] x, Tensor grad_out, Tensor[] grad_x_grad, str equation)
  output: Tensor[](x_grad){x.size()}, Tensor(grad_out_grad)
  rule: "*, *, * -> *, *"
  infer_meta: {func: einsum_double_grad_infer, param: [x, grad_out, grad_x_grad]}
  kernel: {func: einsum_double_grad}

- op: einsum_path
  doc: The steps that einsum would take for these operands, as the UTF-8 bytes of a JSON object.
  args: (Tensor[] x, str equation)
  output: Tensor(out)
  rule: {func: einsum_path_rule}
  kernel:
    func: einsum_path
    data_type: x
  data_transform:
    support_trans_dtype: x
  out_dtype: "out: uint8"
  no_need_buffer: x
  example: x={float32[2, 3], float32[3, 4], float32[5, 4]}, equation="ij,jk,lk->li"
  skip_check: threads, agreement  # the plan goes by the kernel, the dtype and the number of threads

- op: matmul
  doc: >-
    The matrix product over the last two axes, with the others broadcast. A vector counts as a row
    on the left and as a column on the right, and is never transposed.
  args: (Tensor x, Tensor y, bool transpose_x = false, bool transpose_y = false)
  output: Tensor(out)
  rule: {func: matmul_rule}
  linear: x; y
  autocast: lower
  kernel:
    func: matmul
    data_type: x, y
  data_transform:
    support_trans_dtype: x, y
  backward: matmul_grad
  example:
    - x=float32[3, 4], y=float32[4, 5]
    - x=float32[2, 1, 4, 3], y=float32[6, 5, 4], transpose_x=true, transpose_y=true
    - x=float32[2, 3, 4], y=float32[4]
    - x=float32[4], y=float32[5, 4], transpose_y=true

- backward_op: matmul_grad
  doc: The gradient of matmul.
  args: (Tensor x, Tensor y, Tensor out_grad, bool transpose_x = false, bool transpose_y = false)
  output: Tensor(x_grad), Tensor(y_grad)
  kernel: {func: matmul_grad}
  backward: matmul_double_grad

- backward_op: matmul_double_grad
  doc: The gradient of matmul_grad.
  forward: >-
    matmul_grad(Tensor x, Tensor y, Tensor grad_out, bool transpose_x = false,
    bool transpose_y = false) -> Tensor(grad_x), Tensor(grad_y)
  args: >-
    (Tensor x, Tensor y, Tensor grad_out, Tensor grad_x_grad, Tensor grad_y_grad,
    bool transpose_x = false, bool transpose_y = false)
  output: Tensor(x_grad), Tensor(y_grad), Tensor(grad_out_grad)
  rule: "*, *, *, *, * -> *, *, *"
  infer_meta: {func: matmul_double_grad_infer, param: [x, y, grad_out, grad_x_grad, grad_y_grad]}
  kernel: {func: matmul_double_grad}
  optional: grad_x_grad, grad_y_grad

- op: fused_linear
  doc: >-
    activation(matmul(x, weight) + bias), where the activation is none, relu, gelu, gelu_tanh or
    silu. The weight is [in, out], or with transpose_weight [out, in].
  args: (Tensor x, Tensor weight, Tensor bias, str activation = "none", bool transpose_weight = false)
  output: Tensor(out)
  rule: {func: fused_linear_rule, param: [bias, activation, transpose_weight]}
  linear: x, bias if activation == "none"; weight, bias if activation == "none"
  autocast: lower
  kernel:
    func: fused_linear
    data_type: x, weight, bias
  data_transform:
    support_trans_dtype: x, weight, bias
  optional: bias
  backward: fused_linear_grad
  example:
    - x=float32[3, 4], weight=float32[4, 5], bias=float32[5]
    - x=float32[2, 3, 4], weight=float32[5, 4], activation="gelu", transpose_weight=true

- backward_op: fused_linear_grad
  doc: The gradient of fused_linear. With an activation, it computes the product again.
  args: >-
    (Tensor x, Tensor weight, Tensor bias, Tensor out_grad, str activation = "none",
    bool transpose_weight = false)
  output: Tensor(x_grad), Tensor(weight_grad), Tensor(bias_grad)
  kernel: {func: fused_linear_grad}
  optional: bias, bias_grad
