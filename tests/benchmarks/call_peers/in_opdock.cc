#include <opdock/host.h>

#include "shared.h"

namespace {

// The op comes from a plugin file on OPDOCK_PLUGIN_PATH.
struct Operands {
  float values[3] = {2, 3, 0};
  opdock::Tensor x = opdock::from_blob(&values[0], {1});
  opdock::Tensor w = opdock::from_blob(&values[1], {1});
  opdock::Tensor out = opdock::from_blob(&values[2], {1});
  opdock::Op op = opdock::Runtime::shared().op("calls.scale_rows");
};

}  // namespace

TIMED given(int64_t count) {
  Operands o;
  return time_calls(count, [&] {
    o.op.call_into({o.x, o.w, 1.0}, {o.out});
    return o.values[2];
  });
}

TIMED prepared(int64_t count) {
  Operands o;
  opdock::PreparedCall call = o.op.prepare({o.x, o.w, 1.0}, {o.out});
  return time_calls(count, [&] {
    call.run();
    return o.values[2];
  });
}

TIMED allocating(int64_t count) {
  using opdock::Tensor;
  const Operands o;
  const opdock::TypedOp<Tensor(const Tensor&, const Tensor&, double)> op(o.op);
  return time_calls(count, [&] { return *static_cast<float*>(op(o.x, o.w, 1.0).raw()->data); });
}

// Calls with more different strides than the thread keeps plans for.
TIMED unplanned(int64_t count) {
  Operands o;
  std::vector<opdock::Tensor> xs;
  xs.reserve(64);
  for (int64_t stride = 0; stride < 64; ++stride) xs.push_back(o.x.as_strided({1}, {stride}));
  size_t next = 0;
  return time_calls(count, [&] {
    o.op.call_into({xs[next++ % 64], o.w, 1.0}, {o.out});
    return o.values[2];
  });
}
