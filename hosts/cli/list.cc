#include "hosts/cli/list.h"

#include <opdock/host.h>

#include <algorithm>
#include <iostream>

#include "hosts/cli/op_json.h"

namespace opdock::cli {
namespace {

void print_table(const std::vector<Op::Info>& ops) {
  size_t name_width = 0;
  size_t plugin_width = 0;
  for (const Op::Info& op : ops) {
    name_width = std::max(name_width, std::string_view(op->name).size());
    plugin_width = std::max(plugin_width, std::string_view(op->plugin).size());
  }
  for (const Op::Info& op : ops) {
    const std::string_view doc = op->doc;
    std::string line = op->name;
    line.resize(name_width + 2, ' ');
    line += op->plugin;
    if (!doc.empty()) {
      line.resize(name_width + plugin_width + 4, ' ');
      line += doc.substr(0, doc.find('\n'));
    }
    std::cout << line << '\n';
  }
}

}  // namespace

void list(const ListOptions& options) {
  const Runtime runtime = open_runtime(options.plugins);
  std::vector<Op::Info> ops;
  for (const std::string& name : runtime.op_names()) {
    if (name.find(options.part) != std::string::npos) ops.push_back(runtime.op(name).describe());
  }
  if (options.json) {
    std::cout << '[';
    for (const Op::Info& op : ops) std::cout << (op == ops.front() ? "\n" : ",\n") << to_json(*op);
    std::cout << "\n]\n";
  } else if (ops.empty()) {
    std::cerr << "opdock: found no such op; `opdock doctor` shows where it looked\n";
  } else {
    print_table(ops);
  }
}

}  // namespace opdock::cli
