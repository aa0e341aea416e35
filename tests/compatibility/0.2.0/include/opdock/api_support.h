// What the APIs that `opdock gen` writes are made of, <opdock/ops.h> among them.
#pragma once

#include <opdock/host.h>

#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <vector>

namespace opdock {

// An argument of the schema's type Scalar: a number, or a CPU tensor with one element. Like the
// next class it borrows what it is made from, and so is for parameters only.
class ScalarArg : public Value {
 public:
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T> || is_complex<T>>>
  ScalarArg(T number) : ScalarArg(Scalar(number)) {}
  ScalarArg(Scalar number) : Value(number.operator Value()) {}
  ScalarArg(const Tensor& tensor) : Value(tensor) {}
};

// An argument of the schema's type IntArray: {2, 3}, a vector of int64_t, one integer, or a CPU
// tensor of integers.
class IntArrayArg : public Value {
 public:
  IntArrayArg(std::initializer_list<int64_t> ints) : Value(Span<const int64_t>(ints)) {}
  IntArrayArg(Span<const int64_t> ints) : Value(ints) {}
  IntArrayArg(const std::vector<int64_t>& ints) : Value(Span<const int64_t>(ints)) {}
  template <class T, class = std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool>>>
  IntArrayArg(T integer) : Value(integer) {}
  IntArrayArg(const Tensor& tensor) : Value(tensor) {}
};

namespace detail {

template <>
struct Arg<ScalarArg> : ArgKind<OPDOCK_VALUE_SCALAR> {};
template <>
struct Arg<Span<const ScalarArg>> : ArgKind<OPDOCK_VALUE_SCALAR, true> {};
template <>
struct Arg<IntArrayArg> : ArgKind<OPDOCK_VALUE_INTS> {};

}  // namespace detail

// The ops of one generated API in one runtime. Each is looked up on first use, and again if a
// reload has made it stale. Any thread may call.
class OpTable {
 public:
  struct Key {
    size_t slot;  // every call with one slot has the same types
    const char* op;
    const char* arg_names;  // "x, axis"
  };

  OpTable(const Runtime& runtime, size_t size) : runtime_(runtime), slots_(size) {}
  OpTable(const OpTable&) = delete;
  OpTable& operator=(const OpTable&) = delete;
  ~OpTable() {
    for (const auto& slot : slots_) delete slot.load();
  }

  template <class Result, class... Args>
  Result call(const Key& key, const Args&... args) const {
    using Typed = TypedOp<Result(const Args&...)>;
    if (const Found* found = slots_[key.slot].load(std::memory_order_acquire)) {
      try {
        return static_cast<const FoundAs<Typed>*>(found)->op(args...);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::stale) throw;
      }
    }
    const Op op = find(key, sizeof...(Args));
    auto* found = new FoundAs<Typed>(op);
    found->earlier.reset(slots_[key.slot].exchange(found));
    return found->op(args...);
  }

 private:
  struct Found {
    virtual ~Found() = default;
    std::unique_ptr<const Found> earlier;  // another thread may still be calling it
  };

  template <class Typed>
  struct FoundAs : Found {
    explicit FoundAs(const Op& untyped) : op(untyped) {}
    Typed op;
  };

  // The types alone would not show that two arguments have changed places.
  Op find(const Key& key, size_t arg_count) const {
    const Op op = runtime_.op(key.op);
    const Op::Info info = op.describe();
    std::string names;
    for (size_t i = 0; i < arg_count && i < info->arg_count; ++i) {
      names += text(i > 0 ? ", " : "", info->args[i]->name);
    }
    if (names == key.arg_names) return op;
    fail(ErrorCode::stale, key.op, ": the program's API was generated for the arguments (",
         key.arg_names, "), but the plugin has ", info->schema);
  }

  const Runtime& runtime_;
  mutable std::vector<std::atomic<const Found*>> slots_;
};

}  // namespace opdock
