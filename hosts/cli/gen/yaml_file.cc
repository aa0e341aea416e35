#include "hosts/cli/gen/yaml_file.h"

#include <opdock/abi.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

namespace opdock::gen {
namespace {

std::string read_bytes(const std::string& path) {
  constexpr size_t limit = size_t{16} << 20;
  std::ifstream file(path, std::ios::binary);
  std::string bytes(limit + 1, '\0');
  file.read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  require(file.good() || file.eof(), "can't read it: ", std::generic_category().message(errno));
  bytes.resize(file.gcount());
  require(bytes.size() <= limit, "it is larger than the limit of 16 MiB");
  return bytes;
}

Location locate(std::string_view file, const YAML::Mark& mark) { return {file, mark.line + 1}; }

std::string read_text(const YAML::Node& node) {
  if (node.IsNull()) return "";
  if (node.IsScalar()) return node.Scalar();
  require(node.IsSequence(), "it must be text or a list, not a mapping");
  std::vector<std::string> items;
  for (const YAML::Node& item : node) {
    require(item.IsScalar(), "each item of its list must be text");
    items.push_back(item.Scalar());
  }
  return join(items);
}

// `depth` is how many levels of mappings may follow, which also ends a cycle of aliases.
void read_fields(const YAML::Node& mapping, int depth, Field& parent) {
  for (const auto& pair : mapping) {
    Field field{pair.first.Scalar(), locate(parent.where.file, pair.first.Mark())};
    try {
      require(parent.find(field.key) == nullptr, "it is given twice");
      if (pair.second.IsMap() && depth > 0) {
        read_fields(pair.second, depth - 1, field);
      } else {
        field.value = read_text(pair.second);
      }
    } catch (const Mistake&) {
      throw;
    } catch (const Error& error) {
      throw Mistake(field.where, error.code(), field.key, ": ", error.what());
    }
    parent.fields.push_back(std::move(field));
  }
}

}  // namespace

const Field* Field::find(std::string_view inner_key) const {
  const auto found = std::ranges::find(fields, inner_key, &Field::key);
  return found != fields.end() ? &*found : nullptr;
}

std::vector<Field> read_yaml_file(const std::string& path) {
  std::vector<YAML::Node> documents;
  try {
    documents = YAML::LoadAll(at({path}, [&] { return read_bytes(path); }));
  } catch (const YAML::Exception& error) {
    throw Mistake(locate(path, error.mark), ErrorCode::invalid_argument,
                  "this is not valid YAML: ", error.msg);
  }

  std::vector<Field> ops;
  const auto require_form = [&](const YAML::Node& node, bool is_right) {
    if (is_right) return;
    throw Mistake(locate(path, node.Mark()), ErrorCode::invalid_argument,
                  R"(the file must be a list of ops, each starting with "- op: NAME")");
  };
  for (const YAML::Node& document : documents) {
    require_form(document, document.IsSequence() || document.IsNull());
    for (const YAML::Node& item : document) {
      require_form(item, item.IsMap());
      read_fields(item, 1, ops.emplace_back(Field{.where = locate(path, item.Mark())}));
    }
  }
  return ops;
}

}  // namespace opdock::gen
