#include "hosts/cli/check/scene.h"

#include <opdock/error.h>
#include <sys/mman.h>

namespace opdock::checker {

Scene& scene() {
  static Scene* const shared = [] {
    void* memory =
        mmap(nullptr, sizeof(Scene), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    return new (memory) Scene;
  }();
  return *shared;
}

Fault describe_access(const BufferNote& buffer, uintptr_t address, bool is_write) {
  using Role = BufferNote::Role;
  const std::string name = buffer.name.str();
  const auto size = static_cast<int64_t>(buffer.element_size);
  const auto offset = static_cast<int64_t>(address - buffer.begin);
  const int64_t index = (offset < 0 ? offset - size + 1 : offset) / size;
  const int64_t count = static_cast<int64_t>(buffer.end - buffer.begin) / size;
  const char* unit = buffer.role == Role::scratch ? "byte" : "element";
  const std::string access = text(is_write ? "a write to " : "a read of ", unit, ' ', index);

  if (buffer.role == Role::unread_input && !is_write) {
    return {FaultKind::undeclared_read, text("it reads ", name, ", which is no_need_buffer"),
            "no access", access};
  }
  if (index >= 0 && index < count && buffer.role != Role::output) {
    return {FaultKind::changed_input,
            text("it writes to the input ", name, ", which is not declared inplace"), "no write",
            access};
  }
  const char* place = index < 0        ? "before the start of "
                      : index >= count ? "past the end of "
                                       : "between the elements of ";
  return {is_write ? FaultKind::out_of_bounds_write : FaultKind::out_of_bounds_read,
          text(is_write ? "it writes " : "it reads ", place, name,
               count == 0 ? ", which is empty" : ""),
          count == 0 ? "no access" : text(unit, "s 0 to ", count - 1), access};
}

}  // namespace opdock::checker
