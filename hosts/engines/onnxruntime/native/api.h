// ONNX Runtime's table of functions, and the conversion of errors in both directions.
#pragma once

#include <onnxruntime_c_api.h>
#include <opdock/error.h>

#include <memory>

namespace opdock::onnxruntime {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

class Api {
 public:
  // The first version that tells a scalar from a tensor of unknown rank in a session's graph.
  static constexpr uint32_t version = 24;

  // False if this ONNX Runtime is too old.
  explicit Api(const OrtApiBase& base);
  explicit operator bool() const { return table_ != nullptr; }
  // Whether ONNX Runtime is of that release, such as "1.32", or a later one.
  bool is_from(const char* release) const;
  const char* release() const { return release_; }
  bool operator==(const Api&) const = default;

  const OrtApi* operator->() const { return table_; }

  void check(OrtStatus* status) const {
    if (status != nullptr) rethrow(status);
  }
  bool succeeds(OrtStatus* status) const;

  // Runs `body` where ONNX Runtime expects a status.
  template <class Body>
  OrtStatus* catch_errors(const Body& body) const noexcept {
    try {
      body();
      return nullptr;
    } catch (...) {
      return current_status();
    }
  }

 private:
  [[noreturn]] void rethrow(OrtStatus* status) const;
  OrtStatus* current_status() const noexcept;

  const char* release_;
  const OrtApi* table_ = nullptr;
};

}  // namespace opdock::onnxruntime
