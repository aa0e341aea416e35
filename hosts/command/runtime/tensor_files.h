// Where a tensor is on the command line: x.npy, weights.npz:name or weights.safetensors:name.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "hosts/command/runtime/archive.h"

namespace opdock::cli {

enum class FileFormat { npy, npz, safetensors };

struct Location {
  std::string path;
  FileFormat format = FileFormat::npy;
  std::optional<std::string> name;  // of an array in an archive
};

// The path ends at the first ".npz:" or ".safetensors:", in any case, unless that colon is in the
// name of a file or directory that exists. Any other file counts as .npy.
Location locate(const std::string& word);

// Whether a word names files, as opposed to numbers or a description such as float32[2, 3].
bool names_tensor_files(std::string_view word);

// An archive that has one array needs no name. The tensor is writable.
Tensor read_tensor(const std::string& word);

// An archive over its file, which is mapped into memory, so that only what is used is read.
class ArchiveFile {
 public:
  // One that has no arrays.
  explicit ArchiveFile(FileFormat format);
  ArchiveFile(FileFormat format, const std::string& path);

  Archive* operator->() const { return archive_.get(); }

 private:
  std::shared_ptr<void> mapping_;
  std::unique_ptr<Archive> archive_;
};

}  // namespace opdock::cli
