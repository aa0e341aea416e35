// `opdock doctor`: what became of each plugin directory and file, why, and what to do about it.
#pragma once

#include "hosts/cli/plugins.h"

namespace opdock::cli {

struct DoctorOptions {
  PluginOptions plugins;
};

// Fails, once it has printed all, if anything is rejected.
void doctor(const DoctorOptions& options);

}  // namespace opdock::cli
