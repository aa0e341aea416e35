// An op's description for other programs to read.
#pragma once

#include <opdock/c_api.h>

#include <string>

namespace opdock::cli {

// A JSON object in one line. Bytes that are not UTF-8 become U+FFFD.
std::string to_json(const OpdockOpInfo& op);

}  // namespace opdock::cli
