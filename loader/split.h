#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace opdock::loader {

// split("a::b", ":") is {"a", "b"}: any of the separators cuts, and no item is empty.
inline std::vector<std::string> split(std::string_view list, std::string_view separators) {
  std::vector<std::string> items;
  for (size_t begin = 0; begin < list.size();) {
    const size_t end = std::min(list.find_first_of(separators, begin), list.size());
    if (end > begin) items.emplace_back(list.substr(begin, end - begin));
    begin = end + 1;
  }
  return items;
}

}  // namespace opdock::loader
