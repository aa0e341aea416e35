// NumPy's .npy files, in formats 1.0 to 3.0.
#pragma once

#include <opdock/tensor.h>

#include <functional>
#include <string>
#include <vector>

#include "hosts/command/runtime/npy_header.h"

namespace opdock::cli {

// A stream of bytes. Memory is taken for the bytes that are there, whatever a header says.
class ByteSource {
 public:
  // Fills the buffer, unless the bytes end, and gives their count.
  using Read = std::function<size_t(char* buffer, size_t size)>;

  // `size_hint` is a number of bytes that are known to be there.
  ByteSource(Read read, size_t size_hint) : read_(std::move(read)), size_hint_(size_hint) {}

  // Stops early at the end.
  std::vector<char> read_up_to(size_t count);
  std::vector<char> read(size_t count, std::string_view what);

 private:
  Read read_;
  size_t size_hint_;
};

// The tensor is writable, and has column-major strides if the header says Fortran order.
Tensor read_elements(ByteSource& source, const NpyHeader& header);
Tensor read_npy(ByteSource& source);
// The file may be a pipe, or "-" for standard input.
Tensor read_npy(const std::string& path);

// All of a file but the elements, which follow in row-major order.
std::string npy_preamble(DType dtype, Span<const int64_t> shape);

}  // namespace opdock::cli
