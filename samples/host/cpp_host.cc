// Loads the rms_norm plugin, and calls it on this program's own memory.
#include <opdock/host.h>

#include <cstdio>

int main(int argc, char** argv) try {
  opdock::require(argc == 2, "usage: cpp_host PATH/rms_norm.so");
  opdock::Runtime runtime;
  runtime.load(argv[1]);

  const float x_data[] = {1, 2, 3, 4, 5, 6};
  const float weight_data[] = {1, 1, 2};
  const opdock::Tensor x = opdock::from_blob(x_data, {2, 3});
  const opdock::Tensor weight = opdock::from_blob(weight_data, {3});

  const opdock::Op rms_norm = runtime.op("sample.rms_norm");
  const opdock::Tensor out = rms_norm({x, weight, 1e-5}).tensor();
  for (int64_t i = 0; i < out.numel(); ++i) std::printf("%g\n", out.data<float>()[i]);
  return 0;
} catch (const opdock::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
