#include "hosts/cli/destinations.h"

#include <boost/algorithm/string/replace.hpp>

#include "hosts/cli/op_info.h"
#include "hosts/cli/words.h"

namespace opdock::cli {

std::vector<std::optional<std::string>> assign_destinations(const OpdockOpInfo& op,
                                                            const std::vector<std::string>& words) {
  std::vector<std::optional<std::string>> destinations(op.output_count);
  std::vector<std::string> unnamed;
  for (const std::string& word : words) {
    if (const std::optional<Assignment> named = split_assignment(word)) {
      auto& slot = destinations[index_of(op, outputs_of(op), "output", named->name)];
      require(!slot, op.name, ": -o names ", named->name, " twice");
      slot = named->value;
    } else {
      unnamed.push_back(word);
    }
  }
  if (unnamed.empty()) return destinations;

  size_t count = 0;
  std::string names;
  for (size_t i = 0; i < op.output_count; ++i) {
    if (destinations[i] || has_flag(*op.outputs[i], OPDOCK_ARG_INTERMEDIATE)) continue;
    names += text(count > 0 ? ", " : "", op.outputs[i]->name);
    if (count < unnamed.size()) destinations[i] = unnamed[count];
    ++count;
  }
  require(count == unnamed.size(), op.name, ": expected one -o FILE for each of (", names,
          "), but got ", unnamed.size(), "; -o NAME=FILE writes only some");
  return destinations;
}

std::vector<std::string> list_destinations(const std::string& word, size_t count) {
  std::vector<std::string> files;
  if (word.find("{}") != std::string::npos) {
    for (size_t i = 0; i < count; ++i)
      files.push_back(boost::replace_all_copy(word, "{}", text(i)));
    return files;
  }
  files = split_list(word);
  require(files.size() == count, "the list has ", count, " tensors, but -o names ", files.size(),
          "; put commas between the files, or number them as in -o 'part{}.npy'");
  return files;
}

}  // namespace opdock::cli
