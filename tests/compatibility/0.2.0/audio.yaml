- op: soft_clip
  doc: limit * tanh(x / limit), which bends samples toward the limit.
  args: (Tensor x, Scalar limit = 1.0)
  output: Tensor(out)
  rule: "... -> ..."
  kernel: {func: soft_clip}
  inplace: (x -> out)
  elementwise: true
  autocast: {cuda: float32}
  backward: soft_clip_grad

- backward_op: soft_clip_grad
  args: (Tensor out, Tensor out_grad, Scalar limit)
  output: Tensor(x_grad)
  kernel: {func: soft_clip_grad}

- op: peaks
  doc: The greatest magnitude in each whole frame of x, and the sample at which it occurs.
  args: (Tensor x, int frame_length)
  output: Tensor(level), Tensor(position)
  rule: "!samples -> frames, frames"
  out_dtype: {position: int64}
  infer_meta: {func: peaks_infer}
  kernel: {func: peaks}

- op: amplify
  doc: x times a gain.
  args: (Tensor x, Scalar gain = 2)
  output: Tensor(out)
  invoke: scale(x, gain)
