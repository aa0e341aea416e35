- op: greater_than
  doc: Whether x > y, with broadcasting and promotion.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  rule: "..., ... -> ..."
  out_dtype: "out: bool"
  kernel:
    func: greater_than
    data_type: x, y
  data_transform:
    support_trans_dtype: x, y
  inplace: (x -> out)

- op: less_than
  doc: Whether x < y, with broadcasting and promotion.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  rule: "..., ... -> ..."
  out_dtype: "out: bool"
  kernel:
    func: less_than
    data_type: x, y
  data_transform:
    support_trans_dtype: x, y
  inplace: (x -> out)
