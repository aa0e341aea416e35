#include "core/schema/scanner.h"

#include <opdock/abi.h>
#include <opdock/error.h>

#include <algorithm>

namespace opdock::core {
namespace {

bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_char(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || is_digit(c);
}
bool is_beyond_ascii(char c) { return (c & 0x80) != 0; }

}  // namespace

bool is_identifier(std::string_view text) {
  return !text.empty() && !is_digit(text[0]) && std::ranges::all_of(text, is_name_char);
}

Scanner::Scanner(std::string_view text, std::string_view what) : text_(text), what_(what) {
  require(text.size() <= OPDOCK_MAX_TEXT_SIZE, "the ", what, " has ", text.size(),
          " bytes, but the limit is 64 KiB");
}

std::string_view Scanner::rest() {
  while (position_ < text_.size() && is_space(text_[position_])) ++position_;
  return text_.substr(position_);
}

std::string_view Scanner::since(std::string_view earlier) const {
  std::string_view read(earlier.begin(), text_.begin() + position_);
  while (!read.empty() && is_space(read.back())) read.remove_suffix(1);
  return read;
}

bool Scanner::at_end() { return rest().empty(); }

char Scanner::peek() { return at_end() ? '\0' : text_[position_]; }

bool Scanner::take(std::string_view token) {
  if (!rest().starts_with(token)) return false;
  position_ += token.size();
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!take(token)) fail_expecting(text('"', token, '"'));
}

void Scanner::expect_end() {
  if (!at_end()) fail_expecting("to end");
}

std::string_view Scanner::take_letters(bool beyond_ascii) {
  const std::string_view ahead = rest();
  if (is_digit(peek())) return {};
  const auto* end = std::ranges::find_if_not(
      ahead, [&](char c) { return is_name_char(c) || (beyond_ascii && is_beyond_ascii(c)); });
  position_ += end - ahead.begin();
  return {ahead.begin(), end};
}

std::string_view Scanner::take_name() { return take_letters(false); }

std::string_view Scanner::take_word() { return take_letters(true); }

std::string_view Scanner::expect_name(std::string_view meaning) {
  const std::string_view name = take_name();
  if (name.empty()) fail_expecting(meaning);
  return name;
}

void Scanner::fail_expecting(std::string_view expected) {
  const std::string_view ahead = rest();
  // The excerpt ends between characters, not within one.
  size_t shown = std::min<size_t>(ahead.size(), 32);
  while (shown < ahead.size() && (ahead[shown] & 0xc0) == 0x80) ++shown;
  fail(ErrorCode::invalid_argument, "the ", what_, " needs ", expected, " at ",
       ahead.empty() ? "its end" : text('"', ahead.substr(0, shown), '"'));
}

}  // namespace opdock::core
