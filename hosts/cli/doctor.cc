// `opdock doctor`: what became of each plugin directory and file, why, and what to do about it.

#include <opdock/host.h>

#include <boost/algorithm/string/join.hpp>
#include <boost/json/serialize.hpp>
#include <iomanip>
#include <iostream>
#include <string_view>

#include "hosts/cli/commands.h"
#include "hosts/command/printable.h"
#include "hosts/command/runtime/json.h"
#include "hosts/command/runtime/plugins.h"

namespace opdock::cli {
namespace {

constexpr int label_width = 10;
constexpr int most_gpus = 16;  // so that a plugin that always fails ends the search

// By OPDOCK_STATUS_*.
constexpr const char* status_words[] = {"ok",       "absent",   "rejected", "outdated",
                                        "shadowed", "disabled", "library"};

// By OPDOCK_FILE_*.
constexpr const char* kind_words[] = {"plugin", "directory", "configuration", "cache", "lock"};

bool is_rejected(const OpdockFileInfo& file) {
  return file.status == OPDOCK_STATUS_REJECTED || file.status == OPDOCK_STATUS_OUTDATED;
}

// "demo.so (demo 1.0.0)", "/opt/ops (directory, from OPDOCK_PLUGIN_PATH)"
std::string title(const OpdockFileInfo& file) {
  const std::string_view path = file.path;
  if (file.kind == OPDOCK_FILE_CONFIGURATION) return text(path, " (configuration file)");
  if (file.kind == OPDOCK_FILE_CACHE) return text(path.empty() ? "none" : path, " (cache)");
  if (file.kind == OPDOCK_FILE_LOCK) return text(path, " (lock)");
  if (file.kind == OPDOCK_FILE_DIRECTORY) return text(path, " (directory, from ", file.origin, ')');
  const std::string_view name = *file.origin != '\0' ? path : path.substr(path.rfind('/') + 1);
  if (*file.plugin == '\0') return std::string(name);
  return text(name, " (", file.plugin, ' ', file.plugin_version, ')');
}

void print(const OpdockFileInfo& file) {
  const bool is_in_directory = file.kind == OPDOCK_FILE_PLUGIN && *file.origin == '\0';
  const char* indent = is_in_directory ? "  " : "";
  const auto line = [](const char* label, std::string_view indentation, std::string_view content) {
    std::cout << std::left << std::setw(label_width) << label << indentation << printable(content)
              << '\n';
  };
  const bool has_cause = *file.cause != '\0';
  line(status_words[file.status], indent, text(title(file), has_cause ? ": " : "", file.cause));
  if (*file.remedy != '\0') line("", indent, text("  fix: ", file.remedy));
  for (const char* note : Span<const char* const>(file.notes, file.note_count)) {
    line("", indent, text("  note: ", note));
  }
}

// A transfer of a few bytes to a GPU goes through a kernel, which fails if the plugin has no code
// for that GPU, or if the driver is too old to compile its PTX.
void run_a_kernel(const Runtime& runtime, Device gpu) {
  float sent = 42;
  float received = 0;
  const Tensor on_gpu = runtime.empty({1}, dtype_of<float>(), gpu);
  runtime.copy(on_gpu, from_blob(&sent, dtype_of<float>(), {1}));
  runtime.copy(from_blob(&received, dtype_of<float>(), {1}), on_gpu);
  if (received != sent) {
    fail(ErrorCode::failed, "a kernel was to write ", sent, ", but has written ", received);
  }
}

struct Devices {
  std::vector<std::string> working{"cpu"};
  std::vector<std::string> notes;
};

// Uses each GPU, as only that shows whether it works.
Devices try_devices(const Runtime& runtime) {
  Devices devices;
  for (Device gpu(OPDOCK_DEVICE_CUDA);; ++gpu.index) {
    try {
      run_a_kernel(runtime, gpu);
      devices.working.push_back(text(gpu));
    } catch (const Error& error) {
      const bool is_absent = error.code() == ErrorCode::not_found;
      if (!is_absent || gpu.index == 0) devices.notes.push_back(text(gpu, ": ", error.what()));
      // A machine may have one GPU that fails beside others that work.
      if (is_absent || gpu.index >= most_gpus) return devices;
    }
  }
}

void print_report(const Runtime& runtime, const FileList& files) {
  std::cout << "opdock " << opdock_version() << ", ABI version " << opdock_abi_version() << "\n\n";
  for (const OpdockFileInfo* file : files) print(*file);
  std::cout.flush();
  const Devices devices = try_devices(runtime);
  std::cout << "\ndevices: " << boost::join(devices.working, ", ") << '\n';
  for (const std::string& note : devices.notes) std::cout << printable(note) << '\n';
  std::cout.flush();
}

boost::json::object file_json(const OpdockFileInfo* file) {
  return {
      {"kind", kind_words[file->kind]},
      {"status", status_words[file->status]},
      {"path", string_json(file->path)},
      {"origin", file->origin},
      {"plugin", string_json(file->plugin)},
      {"version", string_json(file->plugin_version)},
      {"digest", file->digest},
      {"cause", string_json(file->cause)},
      {"remedy", string_json(file->remedy)},
      {"notes", array_json(Span<const char* const>(file->notes, file->note_count), string_json)}};
}

void print_json(const std::vector<std::string>& problems, boost::json::array files,
                const Devices& devices) {
  const boost::json::object report{{"ready", problems.empty()},
                                   {"problems", array_json(problems, string_json)},
                                   {"version", opdock_version()},
                                   {"abi_version", opdock_abi_version()},
                                   {"files", std::move(files)},
                                   {"devices", array_json(devices.working, string_json)},
                                   {"device_notes", array_json(devices.notes, string_json)}};
  std::cout << boost::json::serialize(report) << '\n' << std::flush;
}

// A runtime that can't start, as under a broken lock, gets a report in JSON too.
Runtime open_for_diagnosis(const DoctorOptions& options) try {
  PluginOptions plugins = options.plugins;
  plugins.for_diagnosis = true;
  return open_runtime(plugins);
} catch (const Error& error) {
  if (options.json) print_json({error.what()}, {}, {.working = {}});
  throw;
}

}  // namespace

void doctor(const DoctorOptions& options) {
  const Runtime runtime = open_for_diagnosis(options);
  const FileList files = runtime.files();
  std::vector<std::string> problems;
  for (const OpdockFileInfo* file : files) {
    // A person reads that a directory is missing, and may know why. A probe has only the status.
    if (is_rejected(*file) || (options.json && is_missing_directory(*file))) {
      problems.push_back(text(file->path, ": ", file->cause));
    }
  }
  if (options.json) {
    print_json(problems, array_json(files, file_json), try_devices(runtime));
  } else {
    print_report(runtime, files);
  }
  if (const size_t count = problems.size(); count > 0) {
    fail(ErrorCode::bad_plugin, "found ", count, count == 1 ? " problem" : " problems");
  }
}

}  // namespace opdock::cli
