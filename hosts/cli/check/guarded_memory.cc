#include "hosts/cli/check/guarded_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <deque>
#include <new>

namespace opdock::checker {
namespace {

// So wide that an index which is far off still lands nearest to its own buffer.
constexpr size_t guard_size = size_t{64} << 20;

std::deque<GuardedMemory>& all_memory() {
  static auto* const all = new std::deque<GuardedMemory>();
  return *all;
}

void set_access(char* pages, size_t size, int access) {
  if (size > 0 && mprotect(pages, size, access) != 0) throw std::bad_alloc();
}

}  // namespace

GuardedMemory& GuardedMemory::numbered(size_t index) {
  if (index >= all_memory().size()) all_memory().resize(index + 1);
  return all_memory()[index];
}

Span<char> GuardedMemory::open(size_t size) {
  static const size_t page = sysconf(_SC_PAGESIZE);
  if (size > SIZE_MAX / 4) throw std::bad_alloc();
  size = (size + page - 1) / page * page;
  if (start_ == nullptr || size > capacity_) {
    const size_t capacity = std::max(size, guard_size);
    void* mapped = mmap(nullptr, capacity + 2 * guard_size, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    if (start_ != nullptr) munmap(start_ - guard_size, capacity_ + 2 * guard_size);
    start_ = static_cast<char*>(mapped) + guard_size;
    capacity_ = capacity;
    open_size_ = 0;
  }
  if (size < open_size_) set_access(start_ + size, open_size_ - size, PROT_NONE);
  if (size > open_size_ || is_protected_) set_access(start_, size, PROT_READ | PROT_WRITE);
  open_size_ = size;
  is_protected_ = false;
  return {start_, size};
}

void GuardedMemory::protect(bool allows_reading) {
  set_access(start_, open_size_, allows_reading ? PROT_READ : PROT_NONE);
  is_protected_ = true;
}

bool GuardedMemory::is_near(uintptr_t address) const {
  return start_ != nullptr &&
         address - (reinterpret_cast<uintptr_t>(start_) - guard_size) < capacity_ + 2 * guard_size;
}

const BufferNote* buffer_near(uintptr_t address) {
  for (const GuardedMemory& memory : all_memory()) {
    if (memory.is_near(address)) return &memory.note;
  }
  return nullptr;
}

}  // namespace opdock::checker
