#include "hosts/command/runtime/tensor_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <boost/algorithm/string/join.hpp>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/scope/unique_fd.hpp>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "hosts/command/runtime/npy.h"

namespace opdock::cli {
namespace {

FileFormat format_of(std::string_view path) {
  if (boost::iends_with(path, ".npz")) return FileFormat::npz;
  return boost::iends_with(path, ".safetensors") ? FileFormat::safetensors : FileFormat::npy;
}

// Whether the colon is in the name of a file or directory that exists.
bool is_in_a_name(const std::string& word, size_t colon) {
  std::error_code ignored;
  for (size_t end = colon; end != word.npos;) {
    end = word.find_first_of(":/", end + 1);
    if (std::filesystem::exists(word.substr(0, end), ignored)) return true;
  }
  return false;
}

std::unique_ptr<Archive> open_archive(FileFormat format, std::string_view bytes) {
  return format == FileFormat::npz ? open_npz(bytes) : open_safetensors(bytes);
}

Tensor read_from_archive(const Location& location) {
  const ArchiveFile archive(location.format, location.path);
  const std::vector<std::string> names = archive->names();
  require(!names.empty(), "it holds no array");
  const std::string all = boost::join(names, ", ");
  require(location.name || names.size() == 1, "it holds ", names.size(),
          " arrays; choose one, as in ", location.path, ':', names[0], ", from: ", all);
  const std::string name = location.name.value_or(names[0]);
  if (!std::ranges::binary_search(names, name)) {
    fail(ErrorCode::not_found, "it has no array '", name, "'; there are: ", all);
  }
  return archive->read(name);
}

}  // namespace

Location locate(const std::string& word) {
  for (size_t colon = word.find(':'); colon != word.npos; colon = word.find(':', colon + 1)) {
    const std::string path = word.substr(0, colon);
    if (format_of(path) == FileFormat::npy || is_in_a_name(word, colon)) continue;
    return {path, format_of(path), word.substr(colon + 1)};
  }
  return {word, format_of(word)};
}

bool names_tensor_files(std::string_view word) {
  return boost::icontains(word, ".npy") || boost::icontains(word, ".npz") ||
         boost::icontains(word, ".safetensors");
}

Tensor read_tensor(const std::string& word) {
  try {
    const Location location = locate(word);
    return location.format == FileFormat::npy ? read_npy(word) : read_from_archive(location);
  } catch (const Error& error) {
    fail(error.code(), "can't read '", word, "': ", error.what());
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "can't read '", word, "': out of memory");
  }
}

ArchiveFile::ArchiveFile(FileFormat format) : archive_(open_archive(format, {})) {}

ArchiveFile::ArchiveFile(FileFormat format, const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const boost::scope::unique_fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) fail(ErrorCode::not_found, std::strerror(errno));
  require(S_ISREG(status.st_mode), "an archive must be a regular file");
  const size_t size = status.st_size;
  require(size > 0, "it is empty");
  void* bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (bytes == MAP_FAILED) fail(ErrorCode::failed, std::strerror(errno));
  mapping_.reset(bytes, [size](void* mapped) { munmap(mapped, size); });
  archive_ = open_archive(format, {static_cast<const char*>(bytes), size});
}

}  // namespace opdock::cli
