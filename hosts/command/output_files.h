// Writes several files so that a failure leaves every one of them as it was.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace opdock::cli {

// Its content is `head` and then the pieces of `body`, which are borrowed because they may be
// large.
struct OutputFile {
  std::string path;
  std::string head;
  std::vector<std::string_view> body;
};

// A reader sees each file either old or complete. A replaced file keeps its permissions, and a
// symbolic link is followed. Pipes, devices and open descriptors, such as /dev/stdout or "-", are
// written to directly, which can't be taken back. Ctrl-C or SIGTERM counts as a failure, and then
// ends the program.
void write_all_or_none(const std::vector<OutputFile>& files);

}  // namespace opdock::cli
