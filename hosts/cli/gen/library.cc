#include "hosts/cli/gen/library.h"

namespace opdock::gen {

std::vector<Entry> read_entries(const std::vector<std::string>& paths, std::string_view name_space,
                                Report& report) {
  std::vector<Entry> entries;
  for (const std::string& path : paths) {
    std::vector<Field> ops;
    try {
      ops = read_yaml_file(path);
    } catch (const Mistake& mistake) {
      report.add_mistake(mistake.where(), "", mistake.what());
    }
    for (const Field& yaml : ops) {
      try {
        entries.push_back(read_entry(yaml, name_space, report));
      } catch (const Mistake& mistake) {
        report.add_mistake(mistake.where(), op_name(yaml), mistake.what());
      }
    }
  }
  report.require_no_mistakes();
  return entries;
}

}  // namespace opdock::gen
