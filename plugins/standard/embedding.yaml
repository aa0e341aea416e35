- op: embedding
  doc: Row i of weight for each index i in x, or zeros where i is padding_idx.
  args: (Tensor x, Tensor weight, int64_t padding_idx = -1, bool sparse = false)
  output: Tensor(out)
  rule: "..., @rows width -> ... width; sum rows"
  linear: weight
  kernel: {func: embedding, param: [x, weight, padding_idx], data_type: weight}
  backward: embedding_grad
  example:
    - x=int64[2, 3], weight=float32[5, 4]
    - x=int64[6], weight=float32[3, 2], padding_idx=1, sparse=true
  range: "x: 0 to weight.dims()[0] - 1"

- backward_op: embedding_grad
  doc: The gradient of embedding, as selected rows if sparse is set.
  args: (Tensor x, Tensor weight, Tensor out_grad, int64_t padding_idx = -1, bool sparse = false)
  output: Tensor(weight_grad)
  infer_meta: {func: embedding_grad_infer, param: [sparse]}
  kernel: {func: embedding_grad, param: [x, weight, out_grad, padding_idx]}
  no_need_buffer: weight
  backward: embedding_double_grad

- backward_op: embedding_double_grad
  doc: The gradient of embedding_grad.
  forward: embedding_grad(Tensor x, Tensor weight, Tensor grad_out, int64_t padding_idx,
    bool sparse) -> Tensor(grad_weight)
  args: (Tensor x, Tensor grad_weight_grad, int64_t padding_idx = -1)
  output: Tensor(grad_out_grad)
  invoke: embedding(x, grad_weight_grad, padding_idx, false)
