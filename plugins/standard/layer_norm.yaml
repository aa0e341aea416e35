- op: layer_norm
  doc: Gives x mean 0 and variance 1 over the axes from begin_norm_axis on, then scales and shifts.
  args: (Tensor x, Tensor scale, Tensor bias, float epsilon = 1e-5, int begin_norm_axis = 1)
  output: Tensor(out), Tensor(mean), Tensor(variance)
  rule: {func: layer_norm_rule, param: [x, scale, bias, begin_norm_axis]}
  infer_meta: {func: layer_norm_infer, param: [x]}
  autocast: {cuda: float32}
  kernel: {func: layer_norm, data_type: x}
  optional: scale, bias
  intermediate: mean, variance
  backward: layer_norm_grad
  example:
    - x=float32[3, 4], scale=float32[4], bias=float32[4]
    - x=float32[2, 3, 4], bias=float32[12]
    - x=float32[2, 3, 4], scale=float32[4], epsilon=1e-3, begin_norm_axis=2
    - x=float32[5], begin_norm_axis=0

- backward_op: layer_norm_grad
  doc: The gradient of layer_norm.
  args: (Tensor x, Tensor scale, Tensor bias, Tensor mean, Tensor variance, Tensor out_grad,
    float epsilon = 1e-5, int begin_norm_axis = 1)
  output: Tensor(x_grad), Tensor(scale_grad), Tensor(bias_grad)
  kernel:
    func: layer_norm_grad
    param: [x, scale, mean, variance, out_grad, epsilon, begin_norm_axis]
  optional: scale, bias
  no_need_buffer: bias
