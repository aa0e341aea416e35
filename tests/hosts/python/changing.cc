// Version 2 changes the kernel and appends an attribute, 3 changes the schema, and 4 drops the op.
#include <opdock/plugin.h>

namespace {

using opdock::Context;
using opdock::In;
using opdock::Out;

[[maybe_unused]] void fill(Out<float> out, double value) {
  for (int64_t i = 0; i < out.numel(); ++i) out.data()[i] = static_cast<float>(value);
}

}  // namespace

OPDOCK_PLUGIN(changing, "1.0.0", p) {
#if VERSION <= 2
  p.op("which_grad(Tensor out_grad) -> Tensor(x_grad)")
      .kernel(+[](Context&, In<float>, Out<float> x_grad) { fill(x_grad, VERSION); });
#endif
#if VERSION == 1
  p.op("which(Tensor x) -> Tensor(out)")
      .rule("... -> ...")
      .backward("which_grad")
      .kernel(+[](Context&, In<float>, Out<float> out) { fill(out, 1); });
#elif VERSION == 2
  p.op("which(Tensor x, double more = 0) -> Tensor(out)")
      .rule("... -> ...")
      .backward("which_grad")
      .kernel(+[](Context&, In<float>, double more, Out<float> out) { fill(out, 2 + more); });
#elif VERSION == 3
  p.op("which(Tensor x) -> Tensor(first), Tensor(second)")
      .rule("... -> ..., ...")
      .kernel(+[](Context&, In<float>, Out<float> first, Out<float> second) {
        fill(first, 3);
        fill(second, 4);
      });
#else
  p.set_namespace("");
  p.op("probe(Tensor x) -> Tensor(out)")
      .rule("... -> ...")
      .kernel(+[](Context&, In<float>, Out<float> out) { fill(out, 5); });
#endif
}
