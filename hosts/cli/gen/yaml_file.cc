#include "hosts/cli/gen/yaml_file.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <set>
#include <sstream>
#include <system_error>
#include <utility>

namespace opdock::gen {
namespace {

std::string read_bytes(const std::string& path) {
  constexpr size_t limit = size_t{16} << 20;
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  for (std::array<char, 4096> block{}; file && bytes.size() <= limit;) {
    file.read(block.data(), block.size());
    bytes.append(block.data(), file.gcount());
  }
  require(file.good() || file.eof(), "can't read it: ", std::generic_category().message(errno));
  require(bytes.size() <= limit, "it is larger than the limit of 16 MiB");
  return bytes;
}

// LoadAll takes a stray comma for an endless run of empty documents, all in one place.
class ProgressCheck : public YAML::EventHandler {
  using Mark = const YAML::Mark&;
  using Text = const std::string&;
  using Style = YAML::EmitterStyle::value;

 public:
  void OnDocumentStart(Mark mark) override {
    if (mark.pos == std::exchange(last_start_, mark.pos)) {
      throw YAML::ParserException(mark, "a character is out of place");
    }
  }

  // NOLINTBEGIN(readability-named-parameter)
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override {}
  void OnAlias(Mark, YAML::anchor_t) override {}
  void OnScalar(Mark, Text, YAML::anchor_t, Text) override {}
  void OnSequenceStart(Mark, Text, YAML::anchor_t, Style) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark, Text, YAML::anchor_t, Style) override {}
  void OnMapEnd() override {}
  // NOLINTEND(readability-named-parameter)

 private:
  int last_start_ = -1;
};

std::vector<YAML::Node> parse(const std::string& bytes) {
  std::istringstream stream(bytes);
  YAML::Parser parser(stream);
  for (ProgressCheck check; parser.HandleNextDocument(check);) {
  }
  return YAML::LoadAll(bytes);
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
  std::set<std::string> keys;
  for (const auto& pair : mapping) {
    Field& field = parent.fields.emplace_back(pair.first.Scalar(),
                                              locate(parent.where.file, pair.first.Mark()));
    try {
      require(keys.insert(field.key).second, "it is given twice");
      if (pair.second.IsMap() && depth > 0) {
        read_fields(pair.second, depth - 1, field);
        continue;
      }
      field.value = read_text(pair.second);
      if (pair.second.IsSequence()) field.items = pair.second.as<std::vector<std::string>>();
      require(field.value.find('\0') == std::string::npos, "it holds a NUL character");
      if (bool flag = false; YAML::convert<bool>::decode(pair.second, flag)) field.flag = flag;
    } catch (const Error& error) {
      field.problem = error.what();
    }
  }
}

}  // namespace

const Field* Field::find(std::string_view inner_key) const {
  const auto found = std::ranges::find(fields, inner_key, &Field::key);
  return found != fields.end() ? &*found : nullptr;
}

void Field::require_no_problems() const {
  if (!problem.empty()) throw Mistake(where, ErrorCode::invalid_argument, key, ": ", problem);
  for (const Field& field : fields) field.require_no_problems();
}

std::vector<Field> read_yaml_file(const std::string& path, int depth) {
  std::vector<YAML::Node> documents;
  try {
    documents = parse(at({path}, [&] { return read_bytes(path); }));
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
      read_fields(item, depth, ops.emplace_back(Field{.where = locate(path, item.Mark())}));
    }
  }
  return ops;
}

}  // namespace opdock::gen
