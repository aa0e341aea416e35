#pragma once

#include <stdexcept>

namespace opdock::cli {

// A mistake in the command line that no file or plugin bears on. The exit status is 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace opdock::cli
