// libFuzzer's way into the target that OPDOCK_FUZZ_TARGET names.

#include <cstddef>

#include "tests/fuzz/targets.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  opdock::fuzz::run(opdock::fuzz::OPDOCK_FUZZ_TARGET, {data, size});
  return 0;
}
