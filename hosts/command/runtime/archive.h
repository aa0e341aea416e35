// Files that hold several arrays, each under a name: .npz and .safetensors.
#pragma once

#include <opdock/tensor.h>

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "hosts/command/output_files.h"

namespace opdock::cli {

// Each tensor is row-major and on the CPU.
using NamedTensors = std::map<std::string, Tensor>;

inline std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data<const void>()),
          tensor.numel() * tensor.dtype().size()};
}

class Archive {
 public:
  virtual ~Archive() = default;

  // Sorted.
  virtual std::vector<std::string> names() const = 0;
  // Takes one of names(). The tensor is a writable copy.
  virtual Tensor read(const std::string& name) = 0;
  // A file, without its path, that has `tensors` and all that this archive has under other names.
  // It borrows from the tensors and from the archive's bytes.
  virtual OutputFile with(const NamedTensors& tensors) = 0;
};

// These borrow `bytes`. No bytes make an archive with no arrays.
std::unique_ptr<Archive> open_npz(std::string_view bytes);
std::unique_ptr<Archive> open_safetensors(std::string_view bytes);

}  // namespace opdock::cli
