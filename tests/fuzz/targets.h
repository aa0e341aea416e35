// A fuzz target for each parser. Each takes any bytes, may refuse them with an opdock::Error, and
// throws std::logic_error if what it accepts breaks a property that callers rely on.
#pragma once

#include <opdock/error.h>

#include <stdexcept>
#include <string_view>

namespace opdock::fuzz {

void equation(std::string_view input);
void lock(std::string_view input);
void machine(std::string_view input);
void manifest(std::string_view input);
void npy(std::string_view input);
void npz(std::string_view input);
void properties(std::string_view input);
void rule(std::string_view input);
void safetensors(std::string_view input);
void schema(std::string_view input);
void size_expression(std::string_view input);

inline void expect(bool holds, const char* property) {
  if (!holds) throw std::logic_error(property);
}

// Whether the target accepts the input.
inline bool run(void (*target)(std::string_view), std::string_view input) {
  try {
    target(input);
    return true;
  } catch (const Error& error) {
    expect(*error.what() != '\0', "an error has a message");
    return false;
  }
}

}  // namespace opdock::fuzz
