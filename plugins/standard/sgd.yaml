- op: sgd_
  doc: Subtracts learning_rate * grad from param, in place. grad is dense or selected rows.
  args: (Tensor param, Tensor learning_rate, Tensor grad, Tensor master_param,
    bool multi_precision = false)
  output: Tensor(param_out), Tensor(master_param_out)
  rule: {func: sgd_rule}
  kernel:
    func: sgd {dense, dense, dense, dense -> dense, dense},
      sgd_rows {dense, dense, selected_rows, dense -> dense, dense}
    data_type: param
  optional: master_param, master_param_out
  inplace: (param -> param_out), (master_param -> master_param_out)
  example:
    - param=float32[5, 3], learning_rate=float32[1], grad=float32[5, 3]
    - param=float32[5, 3], learning_rate=float32[], grad=float32[4, 3] rows {4, 1, 4, 0} of 5
    - param=float16[5, 3], learning_rate=float32[1], grad=float16[5, 3],
      master_param=float32[5, 3], multi_precision=true
