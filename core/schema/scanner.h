// Reads the tokens of schemas, rules and properties. Every function skips the spaces before it.
#pragma once

#include <string_view>

namespace opdock::core {

// ASCII letters, digits and underscores, not starting with a digit.
bool is_identifier(std::string_view text);

class Scanner {
 public:
  // `what` names the text in errors: "schema". Text past the size limit is an error.
  Scanner(std::string_view text, std::string_view what);

  bool at_end();
  // The next character, or NUL at the end.
  char peek();
  // Takes `token` if it comes next.
  bool take(std::string_view token);
  void expect(std::string_view token);
  void expect_end();

  // Takes an identifier, or gives an empty view.
  std::string_view take_name();
  std::string_view expect_name(std::string_view meaning);
  // As take_name, but any character beyond ASCII counts as a letter.
  std::string_view take_word();

  // What has not been read, and a way to read it by other means.
  std::string_view rest();
  void advance(size_t count) { position_ += count; }
  // What has been read since rest() gave `earlier`.
  std::string_view since(std::string_view earlier) const;

  // Throws: `the schema needs a type at "Tensr x)"`.
  [[noreturn]] void fail_expecting(std::string_view expected);

 private:
  std::string_view take_letters(bool beyond_ascii);

  std::string_view text_;
  std::string_view what_;
  size_t position_ = 0;
};

}  // namespace opdock::core
