// A runtime, and the messages that it has logged since Python last looked.
#pragma once

#include <atomic>
#include <string>

#include "hosts/python/native/interpreter.h"

namespace opdock::python {

class RuntimeHandle {
 public:
  RuntimeHandle(const nb::list& directories, int32_t threads, bool isolated, nb::handle lock);
  ~RuntimeHandle();

  OpdockRuntime* raw() const { return raw_; }

  // Ends each use of the runtime: passes its messages on, and throws `error` if there is one.
  void finish(OpdockError* error) {
    if (error != nullptr || has_messages()) report(error);
  }
  bool has_messages() const { return newest_.load(std::memory_order_relaxed) != nullptr; }

  // For a function of c_api.h that may take time.
  template <class Work>
  void run(const Work& work) {
    finish(without_gil(work));
  }

 private:
  struct Message {
    int32_t level;
    std::string text;
    Message* older;
  };

  // Runs on any thread and under opdock's locks, so it can't wait for the GIL. It takes no lock of
  // its own either, because a fork could leave that lock held.
  static void log(void* user, int32_t level, const char* text) noexcept;
  nb::list take_messages();
  void report(OpdockError* error);

  OpdockRuntime* raw_ = nullptr;
  std::atomic<Message*> newest_ = nullptr;
  std::atomic<size_t> logged_ = 0;  // since Python last looked, with those that were dropped
};

void define_runtime(nb::module_& module);

}  // namespace opdock::python
