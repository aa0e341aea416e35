// Runs a plugin's code in a process of its own, and says how that ended.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "hosts/check/report/fault.h"

namespace opdock::checker {

// A message from the child: a word that says what it is, and then its fields.
using Record = std::vector<std::string>;

struct Outcome {
  std::vector<Record> records;
  std::optional<Fault> fault;  // thrown, or a crash or hang; the ChildState says where
};

// Runs `body` in a forked child. The child counts as hung if it starts no new call for `time_limit`
// seconds. Its standard output goes to standard error. An opdock::Error that escapes `body` is
// thrown again here.
Outcome run_in_child(const std::function<void()>& body, double time_limit);

// From now on run_in_child() runs its body in this process, where a debugger sees it crash.
void stop_forking();
bool is_forking();

// Sends a record from the child to the parent. It arrives even if the child crashes afterwards.
void send(const Record& record);

}  // namespace opdock::checker
