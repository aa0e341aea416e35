# Paddle's legacy descriptions of the standard ops, where only the names differ. paddle.cc has the
# others.

- op: concat
  backward: concat_grad
  inputs: {x: X}
  outputs: {out: Out}
  scalar:
    axis: {tensor_name: AxisTensor}

- op: conj
  backward: conj_grad
  inputs: {x: X}
  outputs: {out: Out}

- op: embedding (lookup_table_v2)
  backward: embedding_grad (lookup_table_v2_grad)
  inputs: {x: Ids, weight: W}
  attrs: {sparse: is_sparse}
  outputs: {out: Out}

- op: gelu
  backward: gelu_grad
  inputs: {x: X}
  outputs: {out: Out}

- op: layer_norm
  backward: layer_norm_grad
  inputs: {x: X, scale: Scale, bias: Bias}
  outputs: {out: Y, mean: Mean, variance: Variance}

- op: matmul (matmul_v2)
  backward: matmul_grad (matmul_v2_grad)
  inputs: {x: X, y: Y}
  attrs: {transpose_x: trans_x, transpose_y: trans_y}
  outputs: {out: Out}

- op: nonzero (where_index)
  inputs: {condition: Condition}
  outputs: {out: Out}

- op: sequence_pool
  backward: sequence_pool_grad
  inputs: {x: X}
  outputs: {out: Out, max_index: MaxIndex}

- op: sgd_ (sgd)
  inputs: {param: Param, learning_rate: LearningRate, grad: Grad, master_param: MasterParam}
  outputs: {param_out: ParamOut, master_param_out: MasterParamOut}

- op: silu
  backward: silu_grad
  inputs: {x: X}
  outputs: {out: Out}

- op: softmax
  backward: softmax_grad
  inputs: {x: X}
  outputs: {out: Out}

- op: split
  backward: split_grad
  inputs: {x: X}
  outputs: {out: Out}
  scalar:
    axis: {tensor_name: AxisTensor}
  manual_signature: [split]

- op: tile
  backward: tile_grad
  inputs: {x: X}
  outputs: {out: Out}
  int_array:
    repeat_times: {tensor_name: RepeatTimes, tensors_name: repeat_times_tensor}

- op: transpose
  backward: transpose_grad
  inputs: {x: X}
  attrs: {perm: axis}
  outputs: {out: Out}

- op: transpose (transpose2)
  backward: transpose_grad (transpose2_grad)
  inputs: {x: X}
  attrs: {perm: axis}
  outputs: {out: Out}
