// The cpu plugin defines no op. It adds tuned float32 kernels to the standard ones.
#include <opdock/plugin.h>

OPDOCK_PLUGIN(cpu, "0.1.0", p) {}
