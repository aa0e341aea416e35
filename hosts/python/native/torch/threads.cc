#include "hosts/python/native/torch/threads.h"

#include <pthread.h>

#include "hosts/python/native/torch/shim.h"

namespace opdock::python::torch {
namespace {

constinit bool is_forked = false;

void run(void* /*user*/, int32_t count, void (*task)(void*, int32_t), void* task_user) {
  if (count == 1) return task(task_user, 0);
  struct Work {
    void (*task)(void*, int32_t);
    void* user;
  } work{task, task_user};
  const auto body = [](int64_t begin, int64_t end, void* raw) {
    const Work& given = *static_cast<Work*>(raw);
    for (int64_t i = begin; i < end; ++i) given.task(given.user, static_cast<int32_t>(i));
  };
  shim.parallel_for(0, count, 1, body, &work);
}

}  // namespace

void watch_for_forks() {
  pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
}

std::optional<OpdockThreadPool> thread_pool() {
  uint32_t threads = 1;
  shim.thread_count(&threads);
  // One thread is the caller's, and is what a DataLoader's worker asks for.
  if (is_forked && threads > 1) return std::nullopt;
  return OpdockThreadPool{sizeof(OpdockThreadPool), nullptr, static_cast<int32_t>(threads), run};
}

}  // namespace opdock::python::torch
