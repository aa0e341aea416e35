- op: rms_norm
  doc: x / sqrt(mean(x * x) + epsilon) * weight, with the mean over the last axis.
  args: (Tensor x, Tensor weight, double epsilon = 1e-6)
  output: Tensor(out)
  rule: "... !c, c -> ... c"
  infer_meta: {func: rms_norm_infer, param: [weight, epsilon]}
  autocast: {cuda: float32}
  kernel: {func: rms_norm, data_type: x}
  optional: weight
  backward: rms_norm_grad
  example:
    - x=float32[3, 4], weight=float32[4]
    - x=float32[2, 3, 5], epsilon=1e-3

- backward_op: rms_norm_grad
  doc: The gradient of rms_norm.
  args: (Tensor x, Tensor weight, Tensor out_grad, double epsilon = 1e-6)
  output: Tensor(x_grad), Tensor(weight_grad)
  kernel: {func: rms_norm_grad}
  optional: weight
