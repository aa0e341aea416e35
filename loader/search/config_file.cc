#include "loader/search/config_file.h"

#include <grp.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <boost/property_tree/ini_parser.hpp>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <system_error>

#include "core/base/error.h"
#include "loader/base/words.h"

namespace opdock::loader {
namespace {

using boost::property_tree::ptree;

constexpr uint64_t max_file_size = 16 << 20;

template <class Number>
Number parse_number(std::string_view name, std::string_view value, Number least, Number most) {
  const char* const begin = value.data() + (value.starts_with('+') && !value.starts_with("+-"));
  const char* const end = value.data() + value.size();
  Number number{};
  const auto [rest, error] = std::from_chars(begin, end, number);
  require(error == std::errc() && rest == end && number >= least && number <= most, name,
          " must be a ", std::is_integral_v<Number> ? "whole " : "", "number from ", least, " to ",
          most, ", not \"", value, '"');
  return number;
}

// Strips the spaces and quotes around an item.
std::string unquote(std::string item) {
  boost::trim(item);
  const bool is_quoted =
      item.size() >= 2 && item.front() == item.back() && (item[0] == '"' || item[0] == '\'');
  return is_quoted ? item.substr(1, item.size() - 2) : item;
}

// A key's value, without any comment after it. Boost's parser knows only whole-line comments.
std::string value_of(const ptree& node) {
  const std::string line = ' ' + node.data();
  char quote = 0;
  size_t end = 1;
  for (; end < line.size(); ++end) {
    const char c = line[end];
    const bool starts_word = line[end - 1] == ' ' || line[end - 1] == '\t';
    if (quote == 0 && starts_word && (c == '#' || c == ';')) break;
    if (c == quote) {
      quote = 0;
    } else if (quote == 0 && starts_word && (c == '"' || c == '\'')) {
      quote = c;
    }
  }
  return unquote(line.substr(0, end));
}

// A missing directory is no error, so each of these mistakes would otherwise go unnoticed.
void check_directories(std::string_view directory) {
  const auto has_any = [&](std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](auto part) { return boost::contains(directory, part); });
  };
  require(!has_any({"\""}) && !directory.starts_with('\'') && !directory.ends_with('\''),
          "directories: quotes go around the whole list, as in \"/my ops:/opt/ops\"");
  require(!has_any({" /", ",/", ";/", ",~", " ~/", ";~"}),
          "directories: put colons between the directories of \"", directory, '"');
}

std::string resolve_path(const Settings& settings, std::string_view key, std::string path) {
  if (path == "~") path += '/';
  const bool is_others_home = path.starts_with('~') && !path.starts_with("~/");
  require(!path.starts_with('$') && !boost::contains(path, "/$") && !is_others_home, key, ": in \"",
          path, "\" nothing is expanded but ~/ at the start");
  if (path[0] == '~') {
    const char* home = secure_getenv("HOME");
    require(home != nullptr, key, ": ", path, " needs HOME, which is not set");
    path.replace(0, 1, home);
  }
  return absolute_path(path[0] == '/' ? path
                                      : text(directory_name(settings.config_file), '/', path));
}

void set_directories(Settings& settings, const std::string& value) {
  for (const std::string& item : split(value, ":")) {
    const std::string directory = boost::trim_copy(item);
    if (directory.empty()) continue;
    check_directories(directory);
    settings.sources.push_back(
        {resolve_path(settings, "directories", directory), "the configuration file"});
  }
}

// An empty value most likely comes from a template, and would silently leave the host unlocked.
void set_lock(Settings& settings, const std::string& value) {
  require(!value.empty(), "lock names no file; to do without one, remove the line");
  settings.lock_file = resolve_path(settings, "lock", value);
}

void set_trusted_group(Settings& settings, const std::string& value) {
  if (value.find_first_not_of("0123456789") == std::string::npos) {
    settings.trusted_group = parse_number<gid_t>("trusted_group", value, 0, UINT32_MAX - 1);
    return;
  }
  std::vector<char> buffer(size_t{1} << 20);  // for the names of all its members
  group record;
  group* found = nullptr;
  getgrnam_r(value.c_str(), &record, buffer.data(), buffer.size(), &found);
  require(found != nullptr, "trusted_group: there is no group named \"", value,
          "\"; give one group's name or number");
  settings.trusted_group = found->gr_gid;
}

void set_disabled(Settings& settings, const std::string& value) {
  for (std::string name : split(value, ",")) {
    boost::trim_if(name, boost::is_any_of(" \t\"'"));
    const char* others = name.ends_with(".so") ? "/:;" : "/:;[] \t";
    require(name.find_first_of(others) == std::string::npos,
            "disabled takes names of plugins or files with commas between them, not \"", name, '"');
    if (!name.empty()) settings.disabled.insert(name);
  }
}

void set_threads(Settings& settings, const std::string& value) {
  settings.threads = parse_thread_count("threads", value);
}

void set_probe_seconds(Settings& settings, const std::string& value) {
  const double seconds = parse_number("probe_seconds", value, 0.001, 3600.0);
  settings.probe.limit = std::chrono::milliseconds(std::llround(seconds * 1000));
}

void set_cache_megabytes(Settings& settings, const std::string& value) {
  settings.cache.size_limit =
      uint64_t{1 << 20} * parse_number("cache_megabytes", value, 0, 1 << 20);
}

struct Key {
  std::string_view name;
  void (*set)(Settings&, const std::string& value);
};

constexpr Key keys[] = {{"directories", set_directories},
                        {"disabled", set_disabled},
                        {"lock", set_lock},
                        {"trusted_group", set_trusted_group},
                        {"threads", set_threads},
                        {"probe_seconds", set_probe_seconds},
                        {"cache_megabytes", set_cache_megabytes}};

const Key* find_key(std::string_view name) {
  const Key* key = std::ranges::find(keys, name, &Key::name);
  return key != std::end(keys) ? key : nullptr;
}

[[noreturn]] void fail_unknown_key(const std::string& name) {
  require(name != "priorities",
          "priorities is a section: write [priorities], then PLUGIN = NUMBER");
  std::vector<std::string_view> names;
  std::string all;
  for (const Key& key : keys) {
    names.push_back(key.name);
    all += text(all.empty() ? "; the keys are " : ", ", key.name);
  }
  const std::string suggestion = core::suggest(name, names);
  fail(ErrorCode::invalid_argument, "unknown key \"", name, '"',
       suggestion.empty() ? all : suggestion);
}

void set_priorities(Settings& settings, const ptree& section) {
  constexpr int most = 1'000'000;
  for (const auto& [plugin, node] : section) {
    require(find_key(plugin) == nullptr, plugin, " belongs above [priorities]");
    settings.priorities[plugin] = parse_number("priorities." + plugin, value_of(node), -most, most);
  }
}

ptree parse(const std::string& path) try {
  std::string bytes = read_text_file(path);
  boost::replace_all(bytes, "\r\n", "\n");
  std::ranges::replace(bytes, '\r', '\n');
  boost::replace_all(bytes, "\xC2\xA0", " ");  // no-break spaces, from text that was pasted
  std::istringstream stream(std::move(bytes));
  ptree tree;
  read_ini(stream, tree);
  return tree;
} catch (const boost::property_tree::ini_parser_error& error) {
  fail(ErrorCode::invalid_argument, "line ", error.line(), ": ", error.message());
}

}  // namespace

std::string read_text_file(const std::string& path) try {
  require(!std::filesystem::is_fifo(path), "it is a pipe, and must be a file");
  std::string bytes = read_file(path, max_file_size).bytes;
  require(bytes.find('\0') == std::string::npos, "it is not UTF-8 text; save it as that");
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (bytes.starts_with(byte_order_mark)) bytes.erase(0, byte_order_mark.size());
  return bytes;
} catch (const std::system_error& error) {
  require(error.code().value() != EFBIG, "it is larger than the limit of 16 MiB");
  fail(ErrorCode::invalid_argument, "it can't be read: ", error.code().message());
}

int parse_thread_count(std::string_view name, std::string_view value) {
  return parse_number(name, value, 0, 4096);
}

void read_config_file(Settings& settings) {
  core::with_subject(settings.config_file, [&] {
    for (const auto& [name, node] : parse(settings.config_file)) {
      if (!node.empty()) {
        require(name == "priorities", "unknown section [", name, "]; the only one is [priorities]");
        set_priorities(settings, node);
      } else if (const Key* key = find_key(name)) {
        key->set(settings, value_of(node));
      } else {
        fail_unknown_key(name);
      }
    }
  });
}

}  // namespace opdock::loader
