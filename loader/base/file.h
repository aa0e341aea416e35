// Reads and writes whole files, and tells whether a file has changed. Failures throw
// std::system_error.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace opdock::loader {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  // Takes the result of a system call such as open(), and throws errno if the call has failed.
  explicit Descriptor(int number);
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

// The fields of stat() that identify one version of a file. A missing file has all zeros.
struct Stamp {
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t size = 0;
  uint64_t modified_ns = 0;
  uint64_t changed_ns = 0;  // ctime, which `cp -p` can't set back as it does mtime

  bool operator==(const Stamp&) const = default;
  std::pair<uint64_t, uint64_t> identity() const { return {device, inode}; }
};

Stamp stamp_of(const struct stat& status);
Stamp stamp_of(const std::string& path);

// Whether the stamp is old enough that any later write must change it. File times come from a
// coarse clock, so two writes in quick succession may leave the same stamp.
bool is_settled(const Stamp& stamp);

struct Contents {
  std::string bytes;
  Stamp stamp;  // from before the read
};

// A FIFO or a device reads as empty, so this never blocks on one.
Contents read_file(const std::string& path, uint64_t size_limit = UINT64_MAX);
bool have_same_bytes(const std::string& a, const std::string& b);

void write_all(int descriptor, std::string_view bytes);
// Atomic: a reader sees either the whole old file or the whole new one. The new file is read-only.
void replace_file(const std::string& path, std::string_view bytes);

// "demo.so" and "/opt" for "/opt/demo.so".
inline std::string_view file_name(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}
inline std::string_view directory_name(std::string_view path) {
  return path.substr(0, path.rfind('/'));
}

// A hash in 16 hexadecimal digits. It detects accidental changes, and is not cryptographic.
std::string digest(std::string_view bytes);
// In 64 hexadecimal digits, as sha256sum prints it. It is much slower than digest().
std::string sha256(std::string_view bytes);

[[noreturn]] void throw_errno();
std::string error_text(int error_number);

}  // namespace opdock::loader
