// What a kernel can ask of the host.
#pragma once

#include <opdock/abi.h>

namespace opdock::core {

void fill_kernel_functions(OpdockHost& host);

}  // namespace opdock::core
