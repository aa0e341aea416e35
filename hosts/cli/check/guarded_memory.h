// Memory between pages that can't be touched, so that a stray access is a signal.
#pragma once

#include <opdock/span.h>

#include "hosts/cli/check/scene.h"

namespace opdock::checker {

class GuardedMemory {
 public:
  // The process's own, by number. They are used again and again, as mapping is slow.
  static GuardedMemory& numbered(size_t index);

  // Opens as few pages as hold `size` bytes. What they held before is still there.
  Span<char> open(size_t size);
  // Until the next open().
  void protect(bool allows_reading);

  bool is_near(uintptr_t address) const;

  BufferNote note;

 private:
  char* start_ = nullptr;  // of the pages that can be opened
  size_t capacity_ = 0;
  size_t open_size_ = 0;
  bool is_protected_ = false;
};

// The buffer in or around which the address lies, or null. Safe in a signal handler.
const BufferNote* buffer_near(uintptr_t address);

}  // namespace opdock::checker
