// The cuda plugin defines no op. It adds the device, and kernels for the standard ops.
#include <opdock/plugin.h>

OPDOCK_PLUGIN(cuda, "0.1.0", p) {}
