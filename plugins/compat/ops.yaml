# The forms of Paddle's and ONNX's ops that no standard op has. Each is a view, or calls standard
# ops on views.

- op: aligned
  doc: >-
    Calls op, a standard op of two operands, with the axes of the lower-ranked one lined up with the
    other's from `axis` on.
  args: (Tensor x, Tensor y, int axis, str op = "add")
  output: Tensor(out)
  rule: {func: aligned_rule, param: [x, y, axis]}
  infer_meta: {func: aligned_infer, param: [op]}
  kernel: {func: aligned, data_type: "x, y"}
  backward: aligned_grad
  example: x=float32[2, 3, 4], y=float32[3], axis=1, op="multiply"

- backward_op: aligned_grad
  doc: The gradient of aligned. Only divide needs out.
  args: (Tensor x, Tensor y, Tensor out, Tensor out_grad, int axis, str op = "add")
  output: Tensor(x_grad), Tensor(y_grad)
  rule: "*, *, *, * -> *, *"
  kernel: {func: aligned_grad}
  optional: out

- op: scaled_matmul
  doc: The matrix product of alpha * x and y.
  args: (Tensor x, Tensor y, bool transpose_x = false, bool transpose_y = false, Scalar alpha = 1.0)
  output: Tensor(out)
  rule: {func: scaled_matmul_rule, param: [x, y, transpose_x, transpose_y]}
  linear: x; y
  autocast: lower
  kernel: {func: scaled_matmul, data_type: "x, y"}
  data_transform:
    support_trans_dtype: x, y
  backward: scaled_matmul_grad
  example: x=float32[2, 3, 4], y=float32[5, 4], transpose_y=true, alpha=0.5

- backward_op: scaled_matmul_grad
  doc: The gradient of scaled_matmul.
  args: (Tensor x, Tensor y, Tensor out_grad, bool transpose_x = false, bool transpose_y = false,
    Scalar alpha = 1.0)
  output: Tensor(x_grad), Tensor(y_grad)
  kernel: {func: scaled_matmul_grad}

- op: gemm
  doc: alpha * x y + beta * z, for matrices x and y. z is broadcast, and not read if beta is 0.
  args: (Tensor x, Tensor y, Tensor z, bool transpose_x = false, bool transpose_y = false,
    Scalar alpha = 1.0, Scalar beta = 1.0)
  output: Tensor(out)
  rule: {func: gemm_rule, param: [z, transpose_x, transpose_y]}
  autocast: lower
  kernel: {func: gemm, data_type: "x, y, z"}
  data_transform:
    support_trans_dtype: x, y, z
  example: x=float32[3, 4], y=float32[5, 4], z=float32[3, 1], transpose_y=true, alpha=0.5, beta=2

- op: nonzero_by_axis
  doc: The indices of the elements that are not zero, one row for each axis.
  args: (Tensor condition)
  output: Tensor(out)
  infer_meta: {func: nonzero_by_axis_infer}
  out_dtype: "out: int64"
  kernel: {func: nonzero_by_axis}
  example: condition=int64[2, 3] {1, 0, 0, 0, 2, 3}

- op: flat_softmax
  doc: softmax over all the axes from `axis` on, taken as one.
  args: (Tensor x, int axis)
  output: Tensor(out)
  rule: {func: flat_softmax_rule}
  autocast: {cuda: float32}
  kernel: {func: flat_softmax}
  example: x=float32[2, 3, 4], axis=1

- op: integer_mean
  doc: The mean of integers in their own dtype, rounded toward zero.
  args: (Tensor x, IntArray axis = {}, bool keepdim = false)
  output: Tensor(out)
  infer_meta: {func: integer_mean_infer}
  kernel: {func: integer_mean}
  example: x=int32[2, 3], axis={1}

- op: reshape_with_zeros
  doc: Like reshape, but a 0 in shape is the size 0.
  args: (Tensor x, IntArray shape)
  output: Tensor(out)
  infer_meta: {func: reshape_with_zeros_infer}
  accepts_unknown: shape
  view: (x -> out)
  example: x=float32[2, 6], shape={3, -1}

- op: reshape_with_xshape
  doc: >-
    reshape, and an empty tensor whose shape is 0 and then that of x. If x is empty, a 0 in shape is
    the size 0.
  args: (Tensor x, IntArray shape)
  output: Tensor(out), Tensor(xshape)
  infer_meta: {func: reshape_with_xshape_infer}
  accepts_unknown: shape
  kernel: {func: reshape_with_xshape, param: [x]}
  view: (x -> out)
  intermediate: xshape
  example: x=float32[2, 6], shape={0, 3, -1}

- op: reshape_to_xshape
  doc: A view of x in the shape that reshape_with_xshape has noted.
  args: (Tensor x, Tensor xshape)
  output: Tensor(out)
  infer_meta: {func: reshape_to_xshape_infer}
  view: (x -> out)
  no_need_buffer: xshape
  example: x=float32[2, 3, 2], xshape=float32[0, 2, 6]

- op: add_n
  doc: The sum of tensors that have one shape and dtype.
  args: (Tensor[] x)
  output: Tensor(out)
  infer_meta: {func: add_n_infer}
  kernel: {func: add_n}
  example: x={float32[2, 3], float32[2, 3], float32[2, 3]}

- op: einsum_with_xshape
  doc: einsum, and a copy of each operand for einsum_grad to take.
  args: (Tensor[] x, str equation)
  output: Tensor(out), Tensor[](xshape){x.size()}
  infer_meta: {func: einsum_with_xshape_infer}
  kernel: {func: einsum_with_xshape}
  intermediate: xshape
  example: x={float32[2, 3], float32[4, 3]}, equation="ij,kj->ik"

- op: full_like
  doc: A tensor with the shape and device of x, and one value everywhere.
  args: (Tensor x, Scalar value, DataType dtype = DataType::UNDEFINED)
  output: Tensor(out)
  infer_meta: {func: full_like_infer, param: [x, dtype]}
  kernel: {func: full_like, param: [value]}
  no_need_buffer: x
  example: x=float32[2, 3], value=2

- op: int_array
  doc: The integers as an int64 tensor on the CPU.
  args: (int64_t[] value)
  output: Tensor(out)
  infer_meta: {func: int_array_infer}
  out_dtype: "out: int64"
  kernel: {func: int_array}
  example: value={2, -1}

- op: integer_scale
  doc: scale for integers, which first drops the fractions of scale and bias.
  args: (Tensor x, Scalar scale = 1.0, Scalar bias = 0.0, bool bias_after_scale = true)
  output: Tensor(out)
  rule: "... -> ..."
  kernel: {func: integer_scale}
  inplace: (x -> out)
  example: x=int32[2, 3], scale=2.5, bias=1

- op: relu_without_nan
  doc: Like relu, but NaN becomes 0.
  args: (Tensor x)
  output: Tensor(out)
  rule: "... -> ..."
  kernel: {func: relu_without_nan}
  inplace: (x -> out)
  example: x=float32[2, 3]

- op: relu_grad_by_product
  doc: Like relu_grad, but it multiplies by 0 or 1, so an infinite gradient times 0 is NaN.
  args: (Tensor out, Tensor out_grad)
  output: Tensor(x_grad)
  rule: "..., ... -> ..."
  kernel: {func: relu_grad_by_product}
  example: out=float32[2, 3], out_grad=float32[2, 3]

- op: mean_in_float32
  doc: The mean of integers in their own dtype, computed in float32 and rounded toward zero.
  args: (Tensor x, IntArray axis = {}, bool keepdim = false)
  output: Tensor(out)
  infer_meta: {func: integer_mean_infer}
  kernel: {func: mean_in_float32}
  example: x=int32[2, 3], axis={1}

- op: max_grad_to_ties
  doc: Like max_grad, but each element that equals the maximum gets the whole gradient.
  args: (Tensor x, Tensor out, Tensor out_grad, IntArray axis = {}, bool keepdim = false)
  output: Tensor(x_grad)
  infer_meta: {func: max_grad_to_ties_infer, param: [x]}
  accepts_unknown: axis
  kernel: {func: max_grad_to_ties}
  example: x=float32[2, 3], out=float32[2], out_grad=float32[2], axis={1}
