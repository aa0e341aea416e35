// Finds out by trial which shapes and attributes an op accepts. Only for a child process.
#pragma once

#include <string>
#include <vector>

#include "hosts/cli/check/patterns.h"
#include "hosts/cli/check/typing.h"

namespace opdock::checker {

// Another value for an attribute.
struct Setting {
  size_t arg;
  std::string literal;
};

// A pattern that the op accepts in its usual sizes.
struct Form {
  Pattern pattern;
  std::vector<Setting> settings;  // each is accepted with the other attributes as they stand
};

struct Survey {
  std::vector<Call> examples;
  std::vector<Form> forms;  // one for each example, and then those from the rule
  std::string refusal;      // what the op said to the likeliest call that it refused
};

// In the first typing that the op accepts anything in. Throws a Fault if it refuses an example.
Survey survey(Runner& runner, const Subject& subject, const std::vector<Typing>& typings,
              uint64_t seed);

}  // namespace opdock::checker
