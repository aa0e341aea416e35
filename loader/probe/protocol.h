// What a host and opdock-probe say to each other, over the socket that is the probe's standard
// input.
//
// The program's arguments are the cache's directory and size limit. The host sends, for each file,
// "LIMIT_MS PATH" and a NUL, and then ends its side. The probe answers in any order, with a line
// "INDEX REPORT" for each file.
#pragma once

#include <chrono>
#include <string>

namespace opdock::loader {

struct ProbeRequest {
  std::string path;
  std::chrono::milliseconds limit;
};

}  // namespace opdock::loader
