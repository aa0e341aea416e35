- op: attention
  doc: softmax(scale * q k^T + mask) v, for tensors of shape [batch, heads, length, size]. A bool
    mask is true where a query attends to a key. The default scale stands for 1 / sqrt(size).
  args: (Tensor q, Tensor k, Tensor v, Tensor mask, bool is_causal = false, double scale = INFINITY)
  output: Tensor(out)
  rule: {func: attention_rule, param: [q, k, mask, is_causal]}
  infer_meta: {func: attention_infer, param: [q, mask]}
  autocast: lower
  kernel: {func: attention, data_type: q}
  optional: mask
  backward: attention_grad
  example:
    - q=float32[2, 3, 5, 4], k=float32[2, 3, 6, 4], v=float32[2, 3, 6, 7]
    - q=float32[3, 4, 5, 6], k=float32[3, 2, 5, 6], v=float32[3, 2, 5, 6], is_causal=true
    - q=float32[2, 4, 3, 5], k=float32[2, 2, 6, 5], v=float32[2, 2, 6, 5], mask=float32[4, 3, 6]
    - q=float32[2, 3, 1, 4], k=float32[2, 1, 5, 4], v=float32[2, 1, 5, 4], mask=bool[2, 1, 1, 5]
    - q=float32[2, 3, 4, 5], k=float32[3, 6, 5], v=float32[3, 6, 5], mask=float32[6], scale=0.25
    - q=float32[3, 4], k=float32[5, 4], v=float32[5, 2], mask=float32[3, 5], is_causal=true

- backward_op: attention_grad
  doc: The gradient of attention.
  args: (Tensor q, Tensor k, Tensor v, Tensor mask, Tensor out_grad, bool is_causal = false,
    double scale = INFINITY)
  output: Tensor(q_grad), Tensor(k_grad), Tensor(v_grad), Tensor(mask_grad)
  infer_meta: {func: attention_grad_infer, param: [mask]}
  kernel: {func: attention_grad}
  optional: mask
