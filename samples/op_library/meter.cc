// Calls the ops of audio.yaml and a standard op through their generated functions.
#include <opdock/ops.h>

#include <iostream>

#include "audio_api.h"

int main(int argc, char** argv) try {
  opdock::require(argc == 2, "usage: meter PLUGIN");
  opdock::Runtime::shared().load(argv[1]);

  float samples[] = {0.1F, -0.4F, 0.2F, 0.3F, 0.05F, -0.9F};
  opdock::Tensor loud = audio_api::amplify(opdock::from_blob(samples, {6}));
  audio_api::soft_clip_(loud, 1.5);
  const auto [level, position] = audio_api::peaks(loud, 3);
  const opdock::Tensor mean = opdock::ops::mean(level);

  for (int64_t i = 0; i < level.numel(); ++i) {
    std::cout << level.data<float>()[i] << " at " << position.data<int64_t>()[i] << '\n';
  }
  std::cout << *mean.data<float>() << " on average\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
