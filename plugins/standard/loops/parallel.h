// Parallel loops that are compiled once, and not again for each op and element type.
#pragma once

#include <opdock/context.h>

#include <algorithm>
#include <cstdint>

namespace standard_ops {

using namespace opdock;

// Refers to a callable that outlives it.
template <class Signature>
class FunctionRef;

template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class Function>
  FunctionRef(const Function& function)
      : function_(&function), call_([](const void* self, Args... args) -> Result {
          return (*static_cast<const Function*>(self))(args...);
        }) {}

  Result operator()(Args... args) const { return call_(function_, args...); }

 private:
  const void* function_;
  Result (*call_)(const void*, Args...);
};

// About as many simple operations as make it worth waking a thread.
constexpr int64_t work_per_piece = 1 << 15;

// Calls body(begin, end) on pieces of [0, count), where each item takes about `cost` operations.
[[gnu::noinline]] inline void parallel_items(const Context& ctx, int64_t count, int64_t cost,
                                             FunctionRef<void(int64_t, int64_t)> body) {
  ctx.parallel_for(count, work_per_piece / std::clamp<int64_t>(cost, 1, work_per_piece), body);
}

}  // namespace standard_ops
