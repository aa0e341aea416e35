#include "hosts/engines/torch/native/threads.h"

#include <pthread.h>

#include <fstream>
#include <sstream>
#include <string>

#include "hosts/engines/torch/native/shim.h"

namespace opdock::torch {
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

// Whether this process came from a fork and has run no exec since, which Linux keeps as a flag.
bool was_forked() {
  constexpr uint64_t forked_without_exec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  // The flags are the seventh field after the program's name, which is in parentheses.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < 6; ++i) fields >> skipped;
  uint64_t flags = 0;
  fields >> flags;
  return (flags & forked_without_exec) != 0;
}

}  // namespace

void watch_for_forks() {
  is_forked = was_forked();
  pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
}

std::optional<OpdockThreadPool> thread_pool() {
  uint32_t threads = 1;
  shim.thread_count(&threads);
  // One thread is the caller's, and is what a DataLoader's worker asks for.
  if (is_forked && threads > 1) return std::nullopt;
  return OpdockThreadPool{sizeof(OpdockThreadPool), nullptr, static_cast<int32_t>(threads), run};
}

}  // namespace opdock::torch
