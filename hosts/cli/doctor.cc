#include "hosts/cli/doctor.h"

#include <opdock/host.h>

#include <iomanip>
#include <iostream>
#include <memory>
#include <string_view>

#include "hosts/cli/printable.h"

namespace opdock::cli {
namespace {

constexpr int label_width = 10;

// By OPDOCK_STATUS_*.
constexpr const char* status_words[] = {"ok",       "absent",   "rejected", "outdated",
                                        "shadowed", "disabled", "library"};

bool is_rejected(const OpdockFileInfo& file) {
  return file.status == OPDOCK_STATUS_REJECTED || file.status == OPDOCK_STATUS_OUTDATED;
}

// "demo.so (demo 1.0.0)", "/opt/ops (directory, from OPDOCK_PLUGIN_PATH)"
std::string title(const OpdockFileInfo& file) {
  const std::string_view path = file.path;
  if (file.kind == OPDOCK_FILE_CONFIGURATION) return text(path, " (configuration file)");
  if (file.kind == OPDOCK_FILE_CACHE) return text(path.empty() ? "none" : path, " (cache)");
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

// Starts each GPU, as only that shows whether it works.
void print_devices(const Runtime& runtime) {
  std::string working = "cpu";
  std::string problem;
  for (Device gpu(OPDOCK_DEVICE_CUDA);; ++gpu.index) {
    try {
      runtime.empty({1}, dtype_of<float>(), gpu);
      working += text(", ", gpu);
    } catch (const Error& error) {
      const bool is_past_the_last = error.code() == ErrorCode::not_found && gpu.index > 0;
      if (!is_past_the_last) problem = text(gpu, ": ", printable(error.what()), '\n');
      break;
    }
  }
  std::cout << "\ndevices: " << working << '\n' << problem << std::flush;
}

}  // namespace

void doctor(const DoctorOptions& options) {
  PluginOptions plugins = options.plugins;
  plugins.for_diagnosis = true;
  const Runtime runtime = open_runtime(plugins);
  const OpdockFileList* list = nullptr;
  check(opdock_runtime_list_files(runtime.raw(), &list));
  const std::unique_ptr<const OpdockFileList, void (*)(const OpdockFileList*)> owned(
      list, opdock_file_list_release);

  std::cout << "opdock " << opdock_version() << ", ABI version " << opdock_abi_version() << "\n\n";
  int rejected = 0;
  for (const OpdockFileInfo* file :
       Span<const OpdockFileInfo* const>(list->files, list->file_count)) {
    print(*file);
    if (is_rejected(*file)) ++rejected;
  }
  std::cout.flush();
  print_devices(runtime);
  if (rejected > 0)
    fail(ErrorCode::bad_plugin, "found ", rejected, rejected == 1 ? " problem" : " problems");
}

}  // namespace opdock::cli
