// The emulated plugin's dlopen, which opens the stand-in where the plugin asks for cuBLASLt. With
// EMULATED_CUBLASLT_IS_MISSING set, it finds nothing.
#include <dlfcn.h>

#include <cstdlib>
#include <string>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" void* __real_dlopen(const char* file, int flags);

extern "C" void* __wrap_dlopen(const char* file, int flags) {
  if (std::getenv("EMULATED_CUBLASLT_IS_MISSING") != nullptr) {
    return __real_dlopen((std::string("missing/") + file).c_str(), flags);
  }
  void* const stand_in = __real_dlopen(CUBLASLT_STAND_IN, flags);
  // That has brought the real library in, which must be the one that the plugin has named.
  return __real_dlopen(file, flags | RTLD_NOLOAD) != nullptr ? stand_in : nullptr;
}
// NOLINTEND(readability-identifier-naming)
