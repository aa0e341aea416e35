// A plugin to swap. Its build sets GAIN and VERSION.
#include <opdock/plugin.h>

void gain(opdock::Context& /*ctx*/, opdock::In<float> x, opdock::Out<float> out) {
  for (int64_t i = 0; i < x.numel(); ++i) out[i] = GAIN * x[i];
}

OPDOCK_PLUGIN(audio, VERSION, p) {
  p.op("gain(Tensor x) -> Tensor(out)").rule("... -> ...").kernel(gain);
}
