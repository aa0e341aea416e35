- op: nonzero
  doc: The indices of the elements that are not zero, one row for each, in row-major order.
  args: (Tensor condition)
  output: Tensor(out)
  rule: {func: nonzero_rule}
  out_dtype: "out: int64"
  kernel: {func: nonzero}
