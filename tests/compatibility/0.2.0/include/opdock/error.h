// The one exception type, and short ways to throw it. It never crosses the ABI: each side turns it
// into an OpdockError at the border.
#pragma once

#include <opdock/abi.h>
#include <opdock/span.h>

#include <cstdio>
#include <exception>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace opdock {

// abi.h says what each means.
enum class ErrorCode : int32_t {
  invalid_argument = OPDOCK_ERROR_INVALID_ARGUMENT,
  not_found = OPDOCK_ERROR_NOT_FOUND,
  unimplemented = OPDOCK_ERROR_UNIMPLEMENTED,
  out_of_memory = OPDOCK_ERROR_OUT_OF_MEMORY,
  bad_plugin = OPDOCK_ERROR_BAD_PLUGIN,
  stale = OPDOCK_ERROR_STALE,
  failed = OPDOCK_ERROR_FAILED,
  undecided = OPDOCK_ERROR_UNDECIDED,
};

class Error : public std::exception {
 public:
  // A NUL in the message, which would end what(), is written out as \0.
  Error(ErrorCode code, std::string message) : code_(code), message_(std::move(message)) {
    for (size_t at = 0; (at = message_.find('\0', at)) != std::string::npos;) {
      message_.replace(at, 1, "\\0");
    }
  }
  ErrorCode code() const noexcept { return code_; }
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  ErrorCode code_;
  std::string message_;
};

// How a value reads in a message. Overload it beside a type of your own to use that type in text().
inline void append_text(std::string& out, std::string_view part) { out += part; }
inline void append_text(std::string& out, char part) { out += part; }

template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
void append_text(std::string& out, T number) {
  char digits[32];
  int size = 0;
  if constexpr (std::is_floating_point_v<T>) {
    size = std::snprintf(digits, sizeof digits, "%g", static_cast<double>(number));
  } else if constexpr (std::is_signed_v<T>) {
    size = std::snprintf(digits, sizeof digits, "%lld", static_cast<long long>(number));
  } else {
    size = std::snprintf(digits, sizeof digits, "%llu", static_cast<unsigned long long>(number));
  }
  out.append(digits, static_cast<size_t>(size));
}

inline void append_text(std::string& out, Span<const int64_t> numbers) {
  out += '[';
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (i > 0) out += ", ";
    append_text(out, numbers[i]);
  }
  out += ']';
}

// text("x has shape ", x.shape()) is "x has shape [4, 6]".
template <class... Parts>
std::string text(const Parts&... parts) {
  std::string out;
  (append_text(out, parts), ...);
  return out;
}

// Throws an Error whose message is the parts, joined as by text(). The host puts the op's name
// before the message.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, text(parts...));
}

// Throws an invalid_argument error unless the condition holds.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fail(ErrorCode::invalid_argument, parts...);
}

namespace detail {

using CreateError = OpdockError* (*)(int32_t code, const char* message);

// The exception that is being handled, as an error of the host's.
[[gnu::cold, gnu::noinline]] inline OpdockError* current_error(CreateError create) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return create(static_cast<int32_t>(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return create(OPDOCK_ERROR_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return create(OPDOCK_ERROR_FAILED, error.what());
  } catch (...) {
    return create(OPDOCK_ERROR_FAILED, "threw something that is not a std::exception");
  }
}

[[noreturn, gnu::cold, gnu::noinline]] inline void rethrow(const OpdockHost* host,
                                                           OpdockError* error) {
  const auto code = static_cast<ErrorCode>(host->error_code(error));
  std::string message = host->error_message(error);
  host->release_error(error);
  throw Error(code, std::move(message));
}

inline void check(const OpdockHost* host, OpdockError* error) {
  if (error != nullptr) rethrow(host, error);
}

}  // namespace detail

// Runs `body` where the host expects an OpdockError*, as in the functions of a device.
template <class Body>
[[gnu::always_inline]] inline OpdockError* catch_errors(const OpdockHost* host,
                                                        Body&& body) noexcept {
  try {
    std::forward<Body>(body)();
    return nullptr;
  } catch (...) {
    return detail::current_error(host->create_error);
  }
}

}  // namespace opdock
