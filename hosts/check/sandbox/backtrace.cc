#include "hosts/check/sandbox/backtrace.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <opdock/c_api.h>
#include <opdock/error.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <format>
#include <memory>
#include <sstream>

#include "hosts/command/printable.h"

namespace opdock::checker {
namespace {

Dl_info library_of(const void* address) {
  Dl_info library{};
  dladdr(address, &library);
  return library;
}

// The function's name and then its "FILE:LINE", and the same for each one that it is inlined into.
std::stringstream run_addr2line(const std::string& file, uintptr_t offset) {
  const std::string command =
      std::format("addr2line -Cfi -e {} {:#x} 2>/dev/null", cli::shell_quoted(file), offset);
  // NOLINTNEXTLINE(bugprone-command-processor): the file's name is quoted.
  const std::unique_ptr<FILE, int (*)(FILE*)> output(popen(command.c_str(), "r"), pclose);
  std::stringstream lines;
  for (int c = 0; output && (c = std::fgetc(output.get())) != EOF;) lines.put(static_cast<char>(c));
  return lines;
}

// A kernel's parameters and template arguments would fill the screen.
std::string without_arguments(std::string_view function) {
  std::string name;
  int depth = 0;
  for (const char c : function) {
    const bool opens = c == '(' || (c == '<' && !name.ends_with("operator"));
    const bool closes = depth > 0 && (c == ')' || c == '>');
    if (depth == 0 && !opens) name += c;
    depth += opens ? 1 : closes ? -1 : 0;
  }
  return name.starts_with("::") ? name.substr(2) : name;  // after "(anonymous namespace)"
}

}  // namespace

void Backtrace::prepare() {
  void* address = nullptr;
  backtrace(&address, 1);
}

void Backtrace::record(uintptr_t instruction) {
  std::array<void*, 64> addresses{};
  const int count = backtrace(addresses.data(), addresses.size());
  const void* checker = library_of(reinterpret_cast<void*>(&prepare)).dli_fbase;
  const void* runtime = library_of(reinterpret_cast<void*>(&opdock_op_call)).dli_fbase;
  // The signal handler's own frames come first.
  const auto as_number = [](void* address) { return reinterpret_cast<uintptr_t>(address); };
  const auto crashed = std::ranges::find(addresses, instruction, as_number) - addresses.begin();
  size_t recorded = 0;
  for (auto i = crashed; i < count && recorded < frames_.size(); ++i) {
    const Dl_info library = library_of(addresses[i]);
    // A return address may belong to the line after the call.
    const char* address = static_cast<const char*>(addresses[i]) - (i > crashed ? 1 : 0);
    if (library.dli_fbase == runtime && recorded > 0) break;
    if (library.dli_fname == nullptr || library.dli_fbase == checker ||
        library.dli_fbase == runtime) {
      continue;
    }
    frames_[recorded].file.assign(library.dli_fname);
    frames_[recorded].offset = address - static_cast<const char*>(library.dli_fbase);
    count_ = ++recorded;
  }
}

std::string Backtrace::format() const {
  std::string result;
  for (size_t i = 0; i < std::min(count_, frames_.size()); ++i) {
    const std::filesystem::path file = frames_[i].file.str();
    const std::string place = std::format("{}+{:#x}", file.filename().string(), frames_[i].offset);
    std::stringstream lines = run_addr2line(file, frames_[i].offset);
    if (lines.view().empty()) lines << "??\n??:0\n";
    for (std::string name, line; std::getline(lines, name) && std::getline(lines, line);) {
      const bool has_line = !line.ends_with(":?") && !line.ends_with(":0");
      result += text(without_arguments(name), " at ",
                     has_line ? line.substr(0, line.find(" (discriminator")) : place, '\n');
    }
  }
  if (!result.empty()) result.pop_back();
  return result;
}

}  // namespace opdock::checker
