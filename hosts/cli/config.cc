#include "hosts/cli/config.h"

#include <cctype>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

namespace opdock::cli {
namespace {

// `-I/my files` is `-I/my\ files`, for make and eval. A word without a space is left alone, because
// $(...) passes it on whole and would not remove the backslashes.
std::string shell_word(const std::string& word) {
  if (word.find_first_of(" \t") == std::string::npos) return word;
  std::string escaped;
  for (const unsigned char c : word) {
    const bool is_plain = c > 127 || std::isalnum(c) != 0 || c == '/' || c == '-' || c == '.';
    if (!is_plain) escaped += '\\';
    escaped += static_cast<char>(c);
  }
  return escaped;
}

}  // namespace

// From the program's own place, PREFIX/bin/opdock, so that an installation can be moved.
std::string find_prefix() {
  return std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
}

void config(const ConfigOptions& options) {
  const std::string prefix = find_prefix();
  if (options.prefix) {
    std::cout << prefix << '\n';
    return;
  }

  // -Xlinker, because -Wl would cut a path at its commas.
  const std::string include = "-I" + prefix + "/include";
  std::vector<std::string> words;
  if (options.cflags || options.compile_flags) words = {include, "-fvisibility=hidden"};
  if (options.cflags || options.link_flags) {
    words.insert(words.end(),
                 {"-Xlinker", "--version-script=" + prefix + "/share/opdock/plugin.map"});
  }
  if (options.host_flags) {
    words = {include, "-L" + prefix + "/lib", "-Xlinker", "-rpath=" + prefix + "/lib", "-lopdock"};
  }
  for (const std::string& word : words) {
    std::cout << shell_word(word) << (&word == &words.back() ? '\n' : ' ');
  }
}

}  // namespace opdock::cli
