// `startup_timer WAY DIRECTORY` prints the seconds that one way to start with a directory of
// plugins takes. Each plugin is the rms_norm sample, named as its file is. See ../startup.py.
#include <dlfcn.h>
#include <opdock/host.h>

#include <chrono>
#include <filesystem>
#include <iostream>

#include "core/registry/snapshot.h"

namespace opdock {
namespace {

namespace fs = std::filesystem;

template <class Step>
double seconds(const Step& step) {
  const auto start = std::chrono::steady_clock::now();
  step();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Runtime start(const char* directory) {
  return Runtime({.struct_size = sizeof(OpdockRuntimeOptions),
                  .flags = OPDOCK_RUNTIME_ISOLATED,
                  .directories = &directory,
                  .directory_count = 1,
                  .threads = 1});
}

void call_each(const Runtime& runtime, const char* directory) {
  float one = 1;
  const Tensor x = from_blob(&one, {1});
  for (const fs::path& file : fs::directory_iterator(directory)) {
    runtime.op(file.stem().native() + ".rms_norm")({x, x});
  }
}

// The least that a loader with no cache can do, with no probe, copy or check of the file.
std::shared_ptr<core::Snapshot> open_eagerly(const char* directory) {
  std::vector<core::RankedPlugin> plugins;
  for (const fs::path& file : fs::directory_iterator(directory)) {
    void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    require(library != nullptr, file.native(), " does not open");
    const auto entry = reinterpret_cast<OpdockPluginEntry>(dlsym(library, "opdock_plugin_init"));
    plugins.push_back(
        {std::make_shared<core::Plugin>(core::run_entry(entry).manifest, file, "", nullptr)});
  }
  return std::make_shared<core::Snapshot>(std::move(plugins));
}

double time_way(std::string_view way, const char* directory) {
  std::shared_ptr<core::Snapshot> snapshot;
  if (way == "dlopen") return seconds([&] { snapshot = open_eagerly(directory); });

  std::optional<Runtime> runtime;
  const double starting = seconds([&] { runtime = start(directory); });
  const auto file_count = std::distance(fs::directory_iterator(directory), {});
  require(std::ssize(runtime->op_names()) == 2 * file_count, "some plugins were not found");
  if (way == "open") return starting + seconds([&] { call_each(*runtime, directory); });
  if (way == "reload") return seconds([&] { runtime->reload(); });
  require(way == "start", "the ways are start, open, dlopen and reload");
  return starting;
}

}  // namespace
}  // namespace opdock

int main(int argc, char** argv) try {
  opdock::require(argc == 3, "usage: startup_timer WAY DIRECTORY");
  std::cout << opdock::time_way(argv[1], argv[2]) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
