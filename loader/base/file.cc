#include "loader/base/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <boost/hash2/sha2.hpp>
#include <boost/hash2/xxhash.hpp>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <system_error>

namespace opdock::loader {
namespace {

constexpr uint64_t second_ns = 1'000'000'000;

uint64_t nanoseconds(const timespec& time) { return time.tv_sec * second_ns + time.tv_nsec; }

}  // namespace

Descriptor::Descriptor(int number) : number_(number) {
  if (number < 0) throw_errno();
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Stamp stamp_of(const struct stat& status) {
  return {status.st_dev, status.st_ino, static_cast<uint64_t>(status.st_size),
          nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

Stamp stamp_of(const std::string& path) {
  struct stat status;
  return stat(path.c_str(), &status) == 0 ? stamp_of(status) : Stamp{};
}

bool is_settled(const Stamp& stamp) {
  // The margin is two clock ticks. A tick is 1 s on a file system that keeps whole seconds, and
  // otherwise at most the kernel's 10 ms.
  const uint64_t margin_ns = stamp.changed_ns % second_ns == 0 ? 2 * second_ns : second_ns / 50;
  timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return nanoseconds(now) > stamp.changed_ns + margin_ns;
}

Contents read_file(const std::string& path, uint64_t size_limit) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  struct stat status;
  if (fstat(file.get(), &status) != 0) throw_errno();
  Contents contents{.stamp = stamp_of(status)};
  if (contents.stamp.size > size_limit) throw std::system_error(EFBIG, std::generic_category());

  std::string& bytes = contents.bytes;
  bytes.resize(contents.stamp.size);
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), &bytes[done], bytes.size() - done));
    if (count < 0) throw_errno();
    if (count == 0) bytes.resize(done);
    done += count;
  }
  return contents;
}

bool have_same_bytes(const std::string& a, const std::string& b) try {
  const Stamp first = stamp_of(a);
  const Stamp second = stamp_of(b);
  return first == second || (first.size == second.size && read_file(a).bytes == read_file(b).bytes);
} catch (const std::system_error&) {
  return false;
}

void write_all(int descriptor, std::string_view bytes) {
  // A write past this limit would end the host with SIGXFSZ.
  rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes.size() > limit.rlim_cur) {
    throw std::system_error(EFBIG, std::generic_category());
  }
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(descriptor, bytes.data(), bytes.size()));
    if (count < 0) throw_errno();
    bytes.remove_prefix(count);
  }
}

void replace_file(const std::string& path, std::string_view bytes) {
  std::string temporary = path + ".XXXXXX";
  Descriptor file(mkostemp(temporary.data(), O_CLOEXEC));
  try {
    write_all(file.get(), bytes);
    fchmod(file.get(), S_IRUSR);
    if (close(file.release()) != 0 || rename(temporary.c_str(), path.c_str()) != 0) throw_errno();
  } catch (const std::system_error&) {
    unlink(temporary.c_str());
    throw;
  }
}

std::string digest(std::string_view bytes) {
  boost::hash2::xxhash_64 hash;
  hash.update(bytes.data(), bytes.size());
  char digits[17];
  std::snprintf(digits, sizeof digits, "%016llx", static_cast<unsigned long long>(hash.result()));
  return digits;
}

std::string sha256(std::string_view bytes) {
  boost::hash2::sha2_256 hash;
  hash.update(bytes.data(), bytes.size());
  return to_string(hash.result());
}

void throw_errno() { throw std::system_error(errno, std::generic_category()); }

std::string error_text(int error_number) { return std::generic_category().message(error_number); }

}  // namespace opdock::loader
