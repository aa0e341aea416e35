- op: sequence_pool
  doc: One row for each sequence in the LoD of x, by AVERAGE, SUM, SQRT, MAX, FIRST or LAST.
  args: (Tensor x, bool is_test = false, str pooltype = "AVERAGE", float pad_value = 0.0)
  output: Tensor(out), Tensor(max_index)
  rule: "_ ... -> _ ..., _ ..."
  out_dtype: "max_index: int64"
  infer_meta: {func: sequence_pool_infer, param: [x, is_test, pooltype]}
  kernel: {func: sequence_pool, param: [x, pooltype, pad_value]}
  optional: max_index
  intermediate: max_index
  backward: sequence_pool_grad
  example:
    - x=float32[6, 3] lod {0, 2, 2, 6}
    - x=float32[5] lod {0, 1, 3} lod {0, 1, 4, 5}, pooltype="MAX"

- backward_op: sequence_pool_grad
  doc: The gradient of sequence_pool.
  args: (Tensor x, Tensor max_index, Tensor out_grad, bool is_test = false,
    str pooltype = "AVERAGE", float pad_value = 0.0)
  output: Tensor(x_grad)
  kernel: {func: sequence_pool_grad, param: [x, max_index, out_grad, pooltype]}
  optional: max_index
  no_need_buffer: x
