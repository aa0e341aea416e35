// The short texts that describe a machine: a device's name, CPU features, and the cgroup files.

#include <opdock/c_api/names.h>
#include <opdock/dtype.h>
#include <opdock/tensor_view.h>
#include <unistd.h>

#include <boost/scope/defer.hpp>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "core/base/cpu_features.h"
#include "core/base/usable_cpus.h"
#include "tests/fuzz/targets.h"

namespace opdock::fuzz {

// The input has one of the texts after another, each ended by a `|`.
void machine(std::string_view input) {
  std::istringstream texts{std::string(input)};
  const auto next = [&] {
    std::string one;
    std::getline(texts, one, '|');
    return one;
  };
  const auto device_named = [](const std::string& name) {
    return Device(opdock_device_named(name.data(), name.size()));
  };
  const Device device = device_named(next());
  expect(device.type == 0 || device_named(text(device)) == device, "a device keeps its name");

  const std::string features = next();
  const std::filesystem::path root =
      std::filesystem::temp_directory_path() / text("opdock-fuzz-", getpid());
  const boost::scope::defer_guard remove([&] { std::filesystem::remove_all(root); });
  std::filesystem::create_directories(root / "proc/self");
  for (const char* file : {"proc/self/cgroup", "proc/self/mountinfo", "proc/cpu.max"}) {
    std::ofstream(root / file) << next();
  }
  expect(core::cgroup_cpu_quota(root).value_or(1) >= 1, "a quota is at least one CPU");

  const uint64_t bits = core::parse_cpu_features(features);
  expect(core::parse_cpu_features(core::format_cpu_features(bits)) == bits,
         "features keep their names");
}

}  // namespace opdock::fuzz
