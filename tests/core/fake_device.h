// A device for tests, whose memory faults when the host touches it.
#pragma once

#include <opdock/plugin.h>

namespace opdock::test {

constexpr Device fake_device(OPDOCK_DEVICE_OTHER);
using FakeContext = DeviceContext<OPDOCK_DEVICE_OTHER>;

void add_fake_device(PluginBuilder& plugin);

// Where the bytes of an address on the device really are.
void* reach(const void* address);

int live_fake_blocks();

}  // namespace opdock::test
