// The child's side of an examination: one pass over the cases, through each kernel of an op and of
// its backward ops.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "hosts/cli/check/child.h"
#include "hosts/cli/check/examination.h"

namespace opdock::checker {

// Each has a process of its own. The second meets the cases in the opposite order, so that whatever
// a kernel remembers comes from other calls than in the first.
enum class Pass { memory, history, results };

// The first pass's "result" records, by their key.
using Memories = std::map<std::string, Record>;

// Takes the cases at those places, and throws the first Fault. It sends these records, where a
// level counts along the op's chain:
//   accepted  place, flavour            the op takes the case with such values
//   refused   level, message            the first refusal
//   ran       level, kernel, place
//   result    key, each output's bytes
//   gradient  level                     finite differences have confirmed an element
//   warning   level, kind, message
void walk(const Examination& examination, Pass pass, const Memories& memories,
          const std::vector<Case>& cases, const std::vector<size_t>& places);

}  // namespace opdock::checker
