// For a plugin that moves data between processes. ext/communicators.h gives the contract.
#pragma once

#include <opdock/ext/communicators.h>
#include <opdock/plugin.h>

namespace opdock {

inline void add_communicator(PluginBuilder& plugin, const OpdockCommunicatorDef& communicator) {
  plugin.extension<OpdockCommunicatorsExtension>(OPDOCK_EXTENSION_COMMUNICATORS)
      .add_communicator(plugin.registrar(), &communicator);
}

}  // namespace opdock
