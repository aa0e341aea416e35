// A plugin's OpdockCommunicatorDef, as the host keeps it.
#pragma once

#include <opdock/ext/communicators.h>

namespace opdock::core {

struct Communicator {
  OpdockCommunicatorDef def;  // without its `world`, which was only borrowed
  OpdockWorldDef world;       // all zeros unless it is the CPU's
};

}  // namespace opdock::core
