// Which output goes to which file, from the words after -o: FILE or NAME=FILE.
#pragma once

#include <opdock/c_api.h>

#include <optional>
#include <string>
#include <vector>

namespace opdock::cli {

// One entry for each of the op's outputs. Words without a name must cover, in order, all outputs
// that are neither named nor intermediate; a lone archive covers them all.
std::vector<std::optional<std::string>> assign_destinations(const OpdockOpInfo& op,
                                                            const std::vector<std::string>& words);

// The files for a list of `count` tensors: "a.npy,b.npy", or "part{}.npy" to number them from 0.
// A lone archive takes all.
std::vector<std::string> list_destinations(const std::string& word, size_t count);

// The extension of `path` in lower case, if that names a file format that opdock can't write:
// ".csv".
std::optional<std::string> other_format_of(const std::string& path);

}  // namespace opdock::cli
