#include "core/call/workspace.h"

#include <pthread.h>

#include <utility>

namespace opdock::core {

// A key's destructor, unlike a thread_local's, does not run at the process's exit, and runs again
// if a later destructor calls an op.
Workspace& Workspace::create() {
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    const int error =
        pthread_key_create(&created, [](void*) { delete std::exchange(current, nullptr); });
    if (error != 0) fail(ErrorCode::failed, "the process has no thread-specific key left");
    return created;
  }();
  current = new Workspace;
  pthread_setspecific(key, current);
  return *current;
}

}  // namespace opdock::core
