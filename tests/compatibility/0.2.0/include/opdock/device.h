// For a plugin that adds a kind of device. ext/devices.h gives the contract.
#pragma once

#include <opdock/ext/devices.h>
#include <opdock/plugin.h>

namespace opdock {

inline void add_device(PluginBuilder& plugin, const OpdockDeviceDef& device) {
  plugin.extension<OpdockDevicesExtension>(OPDOCK_EXTENSION_DEVICES)
      .add_device(plugin.registrar(), &device);
}

}  // namespace opdock
