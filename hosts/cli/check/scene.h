// What a child process is doing, in memory that its parent can still read when it has crashed.
#pragma once

#include <algorithm>
#include <atomic>
#include <string>
#include <string_view>

#include "hosts/cli/check/conditions.h"
#include "hosts/cli/check/fault.h"

namespace opdock::checker {

struct Kernel;
struct Subject;

template <size_t Capacity>
class FixedText {
 public:
  void assign(std::string_view text) { size_ = text.copy(chars_, Capacity); }
  std::string str() const { return {chars_, std::min(size_, Capacity)}; }

 private:
  size_t size_ = 0;
  char chars_[Capacity];
};

// A buffer that a kernel was given.
struct BufferNote {
  enum class Role { input, unread_input, output, scratch };

  Role role = Role::input;
  FixedText<80> name;
  uintptr_t begin = 0;
  uintptr_t end = 0;
  size_t element_size = 1;

  bool is_written() const { return role == Role::output || role == Role::scratch; }
};

// A finding lists the elements of tensors with at most so many.
constexpr int64_t most_values_shown = 16;

// The child's pointers are good in the parent, which made the subjects before it forked.
struct Scene {
  std::atomic<uint64_t> pulse = 0;  // rises with each call

  int trial = -1;            // the case's place in the list; -1 while cases are being made
  FixedText<1 << 16> draft;  // the case, if it has no place yet
  const Subject* examined = nullptr;
  Stage stage = Stage::memory;

  // The latest call, which may be one that serves the examination of another.
  const Subject* subject = nullptr;
  const Kernel* kernel = nullptr;
  Conditions conditions;
  FixedText<1 << 12> input;

  // Left by the signal handler.
  struct Trap {
    int signal = 0;
    int code = 0;
    uintptr_t address = 0;
    bool is_write = false;
    bool is_near_buffer = false;
    BufferNote buffer;
  } trap;
};

// The process's one scene, which its children share.
Scene& scene();

// For an access at that address, which is outside the buffer or not allowed within it.
Fault describe_access(const BufferNote& buffer, uintptr_t address, bool is_write);

}  // namespace opdock::checker
